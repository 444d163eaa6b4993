"""Build EasyBuild easyconfigs in containers. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebrig.builds.api import build, load_report, parse_reports
    from ebrig.core.errors import EbrigError
    from ebrig.core.report import Report

__all__ = ["EbrigError", "Report", "build", "load_report", "parse_reports"]

_HOMES = dict.fromkeys(__all__, "builds.api") | {"EbrigError": "core.errors", "Report": "core.report"}


def __getattr__(name: str) -> Any:
    # Importing these on first use keeps `ebrig --help` and completion quick.
    if name not in _HOMES:
        raise AttributeError(f"module 'ebrig' has no attribute {name!r}")
    return getattr(import_module(f"ebrig.{_HOMES[name]}"), name)
