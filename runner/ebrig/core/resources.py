"""ebrig's version, and where the files that ship with it lie."""

from pathlib import Path

VERSION = "0.1.0"

_PACKAGE = Path(__file__).parents[1]
# An editable install has no _data: the files are then in the checkout.
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent.parent

TEMPLATES = _ROOT / "templates"
CATALOGUE = _ROOT / "containers" / "os"
AGENT = _ROOT / "containers" / "agent"
CHECKS = _ROOT / "containers" / "checks"
