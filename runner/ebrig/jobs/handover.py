"""The secrets of a request are written into no job. They travel in its environment."""

import os
from collections.abc import Mapping

from ebrig.core.masking import Secrets
from ebrig.core.request import SETTING_NAMES, BuildRequest
from ebrig.core.secrets import secrets_of, without_secrets
from ebrig.core.settings.layers import variable_of
from ebrig.easybuild import arguments

_MAY_HOLD_A_PASSWORD = ("proxy", "git_mirror")


def environment(request: BuildRequest, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    settings = set(map(variable_of, SETTING_NAMES))
    given, public = request.options, without_secrets(request).options
    variables = {name: value for name, value in base.items() if name not in settings}
    variables |= dict(entry.split("=", 1) for entry in given.env if entry not in public.env)
    withheld = [name for name in _MAY_HOLD_A_PASSWORD if getattr(given, name) != getattr(public, name)]
    return variables | {variable_of(name): getattr(given, name) for name in withheld}


def with_secrets(request: BuildRequest, variables: Mapping[str, str]) -> BuildRequest:
    """Takes them back from such an environment, which need not be this process's own."""
    options = request.options
    given = {n: getattr(options, n) or variables.get(variable_of(n)) or None for n in _MAY_HOLD_A_PASSWORD}
    env = (
        f"{e}={variables[e]}" if variables.get(e) not in (None, os.environ.get(e)) else e for e in options.env
    )
    return request.with_options(**given, env=tuple(env))


def secrets_in(request: BuildRequest) -> Secrets:
    given = (entry.partition("=") for entry in request.options.env)
    variables = {name: value if equals else os.environ.get(name, "") for name, equals, value in given}
    return secrets_of(request.options, variables, arguments.secrets_among(request.eb_args))


def masked(request: BuildRequest) -> BuildRequest:
    """Fit to be written down."""
    return Secrets(arguments.secrets_among(request.eb_args)).mask_model(without_secrets(request))
