"""Files as people save and paste them, and files too large to be meant."""

import ast
import codecs
import json
import re
import subprocess
import sys
import time

import pytest
from hypothesis import given, strategies

from ebrig.core.errors import UsageError
from ebrig.core.report import Build, Report
from ebrig.core.settings import load_settings
from ebrig.easybuild import easystack
from ebrig.easybuild.easyconfig import readable, syntax_fault
from ebrig.reports import VIEWS, stored
from ebrig.reports.diagnosis import diagnose
from ebrig.reports.parsing import parse
from tests.quick.reports.test_views import report
from tests.support import posts

EASYCONFIG = "name = 'a'\nconfigopts = '--one --two ' + \\\n    '--three'\nif True:\n    version = '1'\n"
EASYSTACK = "easyconfigs:\n  - a-1.eb\n  - b-1.eb:\n      options:\n        try-software-version: 8.10\n"
SETTINGS = 'os = "CentOS 7"\npackages = [\n  "a",\n]\n\n[systems.centos-7]\ntimeout = "1h 30m"\n'
LOG = "gcc -c a.c\na.c:1:1: error: no such type\nmake: *** [all] Error 1\n"
DAMAGE = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "fenced": lambda text: f"try this = maybe\n```toml\n{text}```\nok?\n",
    "in a mail": lambda text: (
        f"Hello,\n\nHere is the file (it's new):\n\n{text}\nThanks!\n--\nThe HPC team\n"
    ),
}


def meaning_of_easyconfig(path, _):
    return ast.dump(ast.parse(readable(path.read_bytes())))


def meaning_of_log(path, ebrig):
    return json.loads(ebrig("diagnose", path, "--json").out)["findings"][0]["evidence"][0]


KINDS = {
    "a.eb": (EASYCONFIG, meaning_of_easyconfig),
    "stack.yml": (EASYSTACK, lambda path, _: easystack.read(path)),
    "ebrig.toml": (SETTINGS, lambda *_: load_settings({}).options("centos-7")),
    "comment": (posts.comment(), lambda path, ebrig: json.loads(ebrig("report", "parse", path).out)),
    "report": (posts.full_report(), lambda path, ebrig: json.loads(ebrig("report", "parse", path).out)),
    "log": (LOG, meaning_of_log),
}


WRITTEN = ("a.eb", "stack.yml", "ebrig.toml")  # another program reads these, or the same one tomorrow
CAUSES = {"no-break spaces": "no-break space", "fenced": "Markdown fence", "in a mail": "like a sentence"}


def is_refused(name, damage):
    return name in WRITTEN and (damage in CAUSES or (damage == "trailing spaces" and name != "ebrig.toml"))


@pytest.mark.parametrize(("name", "damage"), [(n, d) for n in KINDS for d in DAMAGE if is_refused(n, d)])
def test_a_file_is_not_repaired_and_the_message_names_the_line_and_the_cause(ebrig, here, name, damage):
    text = DAMAGE[damage](KINDS[name][0]).removeprefix("try this = maybe\n")
    (here / name).write_text(text)

    said = syntax_fault(text.encode()) if name == "a.eb" else ebrig(*COMMANDS[name]).err

    assert re.search(rf"Line \d+ .*{CAUSES.get(damage, '(after its backslash|in a tab)')}", said), said


@pytest.mark.parametrize(("name", "damage"), [(n, d) for n in KINDS for d in DAMAGE if not is_refused(n, d)])
def test_it_means_the_same_and_is_not_changed(ebrig, here, name, damage):
    text, meaning = KINDS[name]
    (here / name).write_text(text)
    clean, content = meaning(here / name, ebrig), DAMAGE[damage](text).encode()
    (here / name).write_bytes(content)

    assert meaning(here / name, ebrig) == clean
    assert (here / name).read_bytes() == content


def test_another_fault_of_an_easyconfig_is_not_taken_for_damage():
    text = 'description = """\n```\nA\xa0b, c.\n"""\nmoduleclass "tools"\n'

    assert syntax_fault(text.encode()) == "Line 5 is not valid Python: invalid syntax."


def test_a_setting_with_no_equals_sign_is_not_taken_for_prose(here):
    (here / "ebrig.toml").write_text('os = "debian-12"\n\nOffline true\n')

    with pytest.raises(UsageError, match="line 3"):
        load_settings({})


COMMANDS = {
    "a.eb": ["build", "a.eb", "--os", "debian-12"],
    "stack.yml": ["build", "stack.yml", "--os", "debian-12"],
    "ebrig.toml": ["os"],
    "comment": ["report", "parse", "comment"],
    "report.json": ["report", "show", "report.json"],
}


@pytest.mark.parametrize(("name", "command"), [*COMMANDS.items(), ("log", ["diagnose", "log"])])
def test_another_encoding_is_named(ebrig, here, name, command):
    (here / name).write_bytes(codecs.BOM_UTF16_LE + "text\n".encode("utf-16-le"))

    printed = ebrig(*command)

    assert (printed.code, "Save it as UTF-8" in printed.err) == (2, True)


@pytest.mark.parametrize("name", COMMANDS)
def test_an_endless_file_is_refused_in_little_time_and_memory(here, name):
    with (here / name).open("wb") as file:
        file.truncate(50 << 30)
    capped = ["prlimit", f"--data={400 << 20}", "--cpu=10", sys.executable, "-m", "ebrig"]

    result = subprocess.run([*capped, *COMMANDS[name]], capture_output=True, text=True)

    assert (result.returncode, "is larger than" in result.stderr) == (2, True), result.stderr


def large_report(count):
    whole = report()
    whole.builds = [Build(easyconfig=f"a-{n}.eb", status="built", seconds=1) for n in range(count)]
    return whole


@pytest.mark.parametrize(
    "work",
    [
        lambda size: parse(posts.comment() * size),
        lambda size: parse(VIEWS["markdown"](large_report(size))),
        lambda size: VIEWS["junit"](large_report(size)),
        lambda size: diagnose([b"FAIL: test_%d\n" % n * 50 for n in range(size)]),
    ],
)
def test_ten_times_the_size_takes_about_ten_times_as_long(work):
    def seconds(size):
        started = time.process_time()
        work(size)
        return time.process_time() - started

    work(1)
    assert seconds(3000) < 30 * max(seconds(300), 0.01)


@given(strategies.lists(strategies.text(max_size=30), min_size=1, max_size=4))
def test_a_report_comes_back_from_json_whatever_its_text(texts):
    ours = report()
    ours.builds = [Build(easyconfig=text, status="failed", failed_tests=texts, reason=text) for text in texts]

    assert stored.decode_all(VIEWS["json"](ours), "it") == [Report.model_validate(ours.model_dump())]


@given(strategies.text("ab-:[]{}&*!|>'\"#,? \n", max_size=40), strategies.integers(0, len(EASYSTACK)))
def test_a_damaged_easystack_is_read_or_refused(here, insert, place):
    (here / "stack.yml").write_text(EASYSTACK[:place] + insert + EASYSTACK[place:])
    try:
        assert all(entry.easyconfig.endswith(".eb") for entry in easystack.read(here / "stack.yml"))
    except UsageError as error:
        assert "stack.yml" in str(error)


@given(strategies.binary(max_size=60), strategies.integers(0, len(LOG)))
def test_any_log_has_a_diagnosis_that_is_safe_to_show(insert, place):
    [finding, *_] = diagnose([LOG[:place].encode(), insert, LOG[place:].encode()], "build").findings

    assert not set("".join(finding.evidence)) & set("\0\x07\x1b\r\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [(EASYSTACK * 2, "line 6 has 'easyconfigs:' a second time"), ("[" * 5000, "too deeply")],
)
def test_an_easystack_loses_no_entry_in_silence(here, text, message):
    (here / "stack.yml").write_text(text)

    with pytest.raises(UsageError, match=message):
        easystack.read(here / "stack.yml")
