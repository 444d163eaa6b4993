import re
import sys
import tomllib

import pytest
from typer.main import get_command

from ebrig.cli import app
from tests.support import manual
from tests.support.testbed import CHECKOUT, run

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


@each_page
def test_its_commands_and_settings_parse(page):
    for _, words, _ in manual.commands(page, "sh", "text"):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("ebrig", words).params is not None
    for text in manual.blocks(page, "toml"):
        assert tomllib.loads(text)


@each_page
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_page_of_commands_is_current(here):
    run(sys.executable, CHECKOUT / "docs/commands.py", here / "page.md")

    assert (here / "page.md").read_text() == (CHECKOUT / "docs/commands.md").read_text()
