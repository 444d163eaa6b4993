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
    root = get_command(app)
    for words in manual.ebrig_arguments(page):
        command = root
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


def test_each_message_on_the_troubleshooting_page_is_in_the_source():
    files = [path for path in CHECKOUT.glob("runner/ebrig/**/*") if path.suffix in (".py", ".toml")]
    source = "".join(path.read_text() for path in files)
    messages = re.findall(r"^### `(.*)`$", (CHECKOUT / "docs/troubleshooting.md").read_text(), re.MULTILINE)

    assert messages
    assert [part for message in messages for part in message.split("...") if part.strip() not in source] == []


@pytest.mark.parametrize(
    ("printed", "is_shown"),
    [
        ("Loading the base\na:  built (1m 02s)\n\nb\nc\nLog: /x/a.log\n", True),
        ("a: built (3s)\nLog: a.log\n", True),
        ("a: failed (3s)\nLog: a.log\n", False),
        ("a: built (3s)\nLog: a.log\nMore\n", False),
        ("", False),
    ],
)
def test_an_example_differs_from_its_output_only_in_what_varies(printed, is_shown):
    assert manual.Example("ebrig", "a: built (5s)\n...\nLog: ...a.log\n").shows(printed) == is_shown


def test_the_page_of_commands_is_current(here):
    run(sys.executable, CHECKOUT / "docs/commands.py", here / "page.md")

    assert (here / "page.md").read_text() == (CHECKOUT / "docs/commands.md").read_text()
