"""Real reports and logs, where they lie beside the checkout. No test depends on them."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parents[3] / "shared/cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the collected cases are not beside the checkout")


def rows(name):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]
