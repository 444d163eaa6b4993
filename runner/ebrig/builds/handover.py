"""Handing a request to another ebrig process. Its secrets travel in the environment."""

import os
import sys

from ebrig.core.masking import Secrets
from ebrig.core.request import BuildRequest, Options
from ebrig.core.secrets import without_secrets
from ebrig.core.settings.layers import variable_of
from ebrig.easybuild import arguments

# Without -P, a file in the user's folder could take the place of one of our modules.
THIS_EBRIG = (sys.executable, "-P", "-m", "ebrig")
_MAY_HOLD_A_PASSWORD = ("proxy", "git_mirror")


def environment(request: BuildRequest) -> dict[str, str]:
    """It carries the secrets, which anyone could read on a command line."""
    settings = set(map(variable_of, Options.model_fields))
    given, public = request.options, without_secrets(request).options
    variables = {name: value for name, value in os.environ.items() if name not in settings}
    variables |= dict(entry.split("=", 1) for entry in given.env if entry not in public.env)
    withheld = [name for name in _MAY_HOLD_A_PASSWORD if getattr(given, name) != getattr(public, name)]
    return variables | {variable_of(name): getattr(given, name) for name in withheld}


def with_passwords(request: BuildRequest) -> BuildRequest:
    """In the process that was given that environment."""
    given = {name: os.environ.get(variable_of(name)) for name in _MAY_HOLD_A_PASSWORD}
    return request.with_options(**{n: getattr(request.options, n) or given[n] or None for n in given})


def masked(request: BuildRequest) -> BuildRequest:
    """Fit to be written down."""
    return Secrets(arguments.secrets_among(request.eb_args)).mask_model(without_secrets(request))
