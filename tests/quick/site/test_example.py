import re

from tests.support import manual
from tests.support.testbed import CHECKOUT


def test_the_example_shows_only_commands_that_the_test_of_the_manual_runs():
    cycle = (CHECKOUT / "examples/site/README.md").read_text().partition("## Keep a tree up to date")[2]
    shown = set(re.findall(r"(?m)^ebrig .*", cycle))

    assert len(shown) > 5
    assert shown <= {example.command for example in manual.examples(CHECKOUT / "docs/site.md")}
