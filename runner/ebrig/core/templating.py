"""Jinja2, set up once for everything that ebrig renders."""

import shlex
import textwrap
from collections.abc import Iterable
from typing import Any

import jinja2

from ebrig.core.resources import TEMPLATES


def _continued(words: Iterable[str]) -> str:
    """Shell words over as many lines as they need."""
    line = shlex.join(words)
    return " \\\n  ".join(textwrap.wrap(line, 96, break_on_hyphens=False, break_long_words=False))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    autoescape=jinja2.select_autoescape(["html.j2"]),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"quote": shlex.quote, "continued": _continued}


def render(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**context)
