import io
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings, strategies
from markdown_it import MarkdownIt

from ebrig.core.report import Report
from ebrig.reports import VIEWS, stored

SCHEMA = json.loads((Path(__file__).parents[3] / "docs/report.schema.json").read_text())


def report(version="5.4.1", name="app-1.0.eb", line="a.c:1:2: error: no", **changes):
    document = {
        "status": "failed",
        "succeeded": 1,
        "total": 2,
        "system": {
            "hostname": "node1",
            "os_name": "Debian GNU/Linux",
            "os_version": "12",
            "arch": "ppc64le",
            "cpu_model": "POWER9",
            "microarch": "power9le",
            "python": "3.11.2",
        },
        "easybuild": {"version": version},
        "builds": [
            {"easyconfig": "base_lib-1.0.eb", "requested": False, "status": "built"},
            {"easyconfig": name, "requested": True, "status": "failed", "failed_command": {"text": line}},
        ],
        "findings": [{"kind": "compile-error", "message": name, "evidence": [line], "easyconfig": name}],
        "run": {
            "ebrig_version": "0.1.0",
            "directory": "/runs/1",
            "command": "ebrig build",
            "author": "someone",
            "started": "2026-03-01T10:00:00Z",
            "finished": "2026-03-01T11:00:01Z",
        },
    }
    return Report.model_validate(document | changes)


def test_the_published_schema_is_current_and_fits():
    assert stored.json_schema() == SCHEMA, "run: ebrig report schema > docs/report.schema.json"
    document = json.loads(VIEWS["json"](report()))
    jsonschema.validate(document, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"status": "green"}, SCHEMA)


@pytest.mark.parametrize(("version", "total"), [("4.9.4", ""), ("5.4.1", " (total: 1 hour 0 mins 1 sec)")])
def test_the_comment_has_easybuilds_layout(version, total):
    assert VIEWS["comment"](report(version)).splitlines() == [
        "Test report by @someone",
        "**FAILED**",
        f"Build succeeded for 1 out of 2{total} (1 easyconfigs in total)",
        "node1 - Linux Debian GNU/Linux 12, POWER, POWER9 (power9le), Python 3.11.2",
        "See report.md for a full test report.",
    ]


@pytest.mark.parametrize(
    ("version", "entry"),
    [
        ("4.9.4", " * **FAIL (build issue)** _app-1.0.eb_"),
        ("5.4.1", " * **FAIL** _app-1.0.eb_ **(build issue)**"),
    ],
)
def test_the_full_report_has_easybuilds_layout(version, entry):
    lines = [line.rstrip() for line in VIEWS["markdown"](report(version)).splitlines()]

    assert {entry, " * **SUCCESS** _base_lib-1.0.eb_", " * _cpu arch:_ POWER", "````"} <= set(lines)
    assert " * start: Sun, 01 Mar 2026 10:00:00 +0000 (UTC)" in lines
    assert [line.removeprefix("#### ") for line in lines if line.startswith("####")] == [
        *(
            "Test result",
            "Overview of tested easyconfigs (in order)",
            "Findings",
            "Time info",
            "EasyBuild info",
        ),
        *("System info", "List of loaded modules", "Environment", "Container info"),
    ]


_HOSTILE = [
    "```",
    "````\n",
    "<b>",
    "[a](b)",
    "\n#### ",
    "# ",
    "\x1b[31m",
    "\0",
    "]]>",
    "*",
    "_",
    "a",
    " ",
    "\n",
]
texts = strategies.lists(strategies.sampled_from(_HOSTILE) | strategies.text(max_size=3), max_size=8).map(
    "".join
)


@settings(derandomize=True, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=texts, line=texts)
def test_text_from_a_build_stays_text(name, line):
    def structure(each):
        tokens = MarkdownIt().parse(VIEWS["markdown"](each))
        inline = [child.type for token in tokens for child in token.children or []]
        return [token.type for token in tokens], {"html_inline", "link_open", "code_inline"} & set(inline)

    hostile = report(name=f"{name}x.eb", line=line)

    assert structure(hostile) == structure(report())
    assert len(ElementTree.fromstring(VIEWS["junit"](hostile)).findall(".//failure")) == 1
    assert Report.model_validate_json(VIEWS["json"](hostile)) == hostile


def test_junit_names_are_unique():
    root = ElementTree.fromstring(VIEWS["junit"](report(name="base_lib-1.0.eb")))

    assert [case.get("name") for case in root.iter("testcase")] == ["base_lib-1.0.eb", "base_lib-1.0.eb (2)"]
    assert (root.get("tests"), root.get("failures")) == ("2", "1")


def test_show_reads_a_directory_a_file_or_standard_input(ebrig, here, monkeypatch):
    stored.save(report(later_field="kept"), here)
    text = (here / "report.json").read_text()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    assert [ebrig("report", "show", run, "--format", "json").out for run in (".", "report.json", "-")] == [
        text
    ] * 3
    assert json.loads(text)["later_field"] == "kept"
    assert ebrig("report", "show", ".").out == (here / "report.md").read_text()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("{", "is not JSON"),
        ("[]", "no schema_version"),
        ('{"schema_version": 2}', "format version 2, and this ebrig reads up to 1"),
        ('{"schema_version": 1, "status": "green"}', "damaged or unsafe, at status"),
    ],
)
def test_show_refuses_what_is_no_report(ebrig, here, content, expected):
    (here / "report.json").write_text(content)

    printed = ebrig("report", "show", ".")

    assert (printed.code, expected in printed.err) == (2, True)


def test_show_prints_utf_8_in_any_locale(here):
    stored.save(report(name="café.eb"), here)
    command = [sys.executable, "-m", "ebrig", "report", "show", "."]

    shown = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)

    assert shown.stdout == (here / "report.md").read_bytes()
