import json
import re
import textwrap
import time

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from ebrig.core.errors import UsageError
from ebrig.core.report import Build, Finding, Gpu
from ebrig.reports import VIEWS
from ebrig.reports.parsing import parse
from tests.quick.reports.test_views import report as our_report
from tests.support.cases import CASES, needs_cases

COMMENT = """\
Test report by @some-one
Using easyblocks from https://github.com/easybuilders/easybuild-easyblocks/commit/0123abc
Using easyblocks from PR(s) https://github.com/easybuilders/easybuild-easyblocks/pull/12, https://github.com/easybuilders/easybuild-easyblocks/pull/34
**FAILED**
Build succeeded for 1 out of 3 (total: 1 hour 2 mins 3 secs) (2 easyconfigs in total)
node7 - Linux Rocky Linux 9.4 (Blue Onyx), x86_64, Some Processor (Model, v2) (zen3), 2 x NVIDIA NVIDIA L4, 550.54.15, 1 x AMD Card (OAM) (device id: 0x1, gfx: gfx90a, driver: v6(a,b)), Python 3.9.18
See https://gist.github.com/some-one/00ff for a full test report.
"""  # noqa: E501

FULL = """\
Test report for PR(s) https://github.com/easybuilders/easybuild-easyconfigs/pull/56, easyblock PR(s) https://github.com/easybuilders/easybuild-easyblocks/pull/12

#### Test result
Build succeeded for 1 out of 3 (2 easyconfigs in total)

#### Overview of tested easyconfigs (in order)
 * **SUCCESS** _a_b-1.0.eb_
 * **FAIL (unhandled exception: boom)Traceback (most recent call last):
  File "main.py", line 1, in build
KeyError: 'boom'
** _b-1.0.eb_
 * **FAIL** _c-1.0.eb_ **(build issue)**
  (partial log available at https://gist.github.com/11aa)

#### EasyBuild info
 * easybuild-framework version: 4.9.5.dev0-rabc123
 * easybuild-easyblocks version: 4.9.4
 * command line:
```
eb --from-pr 56 --optarch=GENERIC
```
 * full configuration (includes defaults):
```
--from-pr='56'
--optarch='GENERIC'
````

#### System info
 * _core count:_ 8
 * _cpu arch:_ POWER
 * _cpu arch name:_ UNKNOWN
 * _gcc version:_ Using built-in specs.; gcc version 8.5.0 20210514 (GCC) ;
 * _glibc version:_ 2.28
 * _os name:_ RHEL
 * _os version:_ 8.6
 * _python version:_ 3.6.8 (default, Jan 1 2022) ; [GCC 8.5.0]

#### Environment
```
GITHUB_TOKEN = abcdef
LANG = C
```
"""


def as_rendered(text):
    text = re.sub(r"https://github.com/(easybuilders/[\w-]+)/pull/", r"\1#", text)
    text = re.sub(r"https://github.com/(easybuilders/[\w-]+)/commit/", r"\1@", text)
    return re.sub(r"\*\*|^#### |^ \* |^`+\n|(?<= )_|_(?=\s)", "", text, flags=re.MULTILINE)


ANY_REPORT = {
    "rendered": as_rendered,
    "quoted": lambda text: textwrap.indent(text, "> > ", lambda _: True),
    "windows": lambda text: text.replace("\n", " \r\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "in a thread": lambda text: f"Any idea? The last one was a SUCCESS.\n\n{text}\nThanks!\n",
}
COMMENTS_ONLY = {
    "one line": lambda text: "> " + text.replace("\n", " "),
    "mailed": lambda text: textwrap.fill(
        text.replace("**", "").replace("@some-one", "@some-one<https://github.com/some-one>"),
        60,
        break_on_hyphens=False,
        break_long_words=False,
    ),
}


def test_a_comment():
    [report] = parse(COMMENT)

    assert (report.status, report.succeeded, report.total) == ("failed", 1, 3)
    assert report.system.model_dump(exclude_none=True) == {
        "hostname": "node7",
        "os_name": "Rocky Linux",
        "os_version": "9.4 (Blue Onyx)",
        "arch": "x86_64",
        "cpu_model": "Some Processor (Model, v2)",
        "microarch": "zen3",
        "python": "3.9.18",
        "gpus": [
            {"count": 2, "vendor": "NVIDIA", "model": "NVIDIA L4", "driver": "550.54.15"},
            {"count": 1, "vendor": "AMD", "model": "Card (OAM)", "driver": "v6(a,b)"},
        ],
    }
    assert (report.easybuild.easyblock_prs, report.easybuild.version) == ([12, 34], None)
    assert report.posted.model_dump(exclude_none=True) == {
        "layout_since": "5.2.0",
        "author": "some-one",
        "requested": 2,
        "pull_requests": [],
        "easyblocks_commit": "0123abc",
        "full_report_url": "https://gist.github.com/some-one/00ff",
    }


def test_a_full_report():
    [report] = parse(FULL)

    builds = [(build.easyconfig, build.status, build.log_url) for build in report.builds]
    assert builds == [
        ("a_b-1.0.eb", "built", None),
        ("b-1.0.eb", "failed", None),
        ("c-1.0.eb", "failed", "https://gist.github.com/11aa"),
    ]
    system = {"os_name": "RHEL", "os_version": "8.6", "arch": "ppc64le", "glibc": "2.28", "python": "3.6.8"}
    assert report.system.model_dump(exclude_none=True) == system | {"cores": 8, "gcc": "8.5.0"}
    info = report.easybuild
    assert (report.status, info.version, info.easyblock_prs) == ("failed", "4.9.5.dev0-rabc123", [12])
    assert (info.command_line[-1], info.configuration[-1]) == ("--optarch=GENERIC", "--optarch='GENERIC'")
    assert (report.posted.pull_requests, info.environment) == ([56], {"LANG": "C"})


@pytest.mark.parametrize("way", [*ANY_REPORT, *COMMENTS_ONLY])
def test_a_comment_reads_the_same_however_it_travelled(way):
    assert parse((ANY_REPORT | COMMENTS_ONLY)[way](COMMENT)) == parse(COMMENT)


@pytest.mark.parametrize("way", ANY_REPORT)
def test_a_full_report_reads_the_same_however_it_travelled(way):
    plain = re.sub(r" \(unhandled.*?\n\*\*", " (build issue)**", FULL, flags=re.DOTALL)

    assert parse(ANY_REPORT[way](plain)) == parse(FULL)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "Linux SL 6.6, Some   CPU @ 2GHz, Python 2.6.6",
            (None, "SL", "6.6", None, "Some   CPU @ 2GHz", None),
        ),
        ("a - Linux RHEL 7.6, POWER8 (raw), Python 2.7.5", ("a", "RHEL", "7.6", None, "POWER8 (raw)", None)),
        (
            "a - Linux debian buster/sid, A (haswell), Python 3.7",
            ("a", "debian", "buster/sid", None, "A", "haswell"),
        ),
        (
            "a - Darwin UNKNOWN UNKNOWN, AArch64, UNKNOWN, Python 3.9",
            ("a", "UNKNOWN", "UNKNOWN", "aarch64", "UNKNOWN", None),
        ),
    ],
)
def test_older_and_rarer_system_lines(line, expected):
    [report] = parse(f"Build succeeded for 1 out of 1\n{line}")

    names = ("hostname", "os_name", "os_version", "arch", "cpu_model", "microarch")
    assert tuple(getattr(report.system, name) for name in names) == expected


@pytest.mark.parametrize(
    ("summary", "kind"),
    [
        ("Build succeeded for 0 out of 0", "nothing-built"),
        ("Build succeeded (with --ignore-test-failure) for 1 out of 1", "partial"),
    ],
)
def test_a_hollow_success_keeps_its_status_and_gets_a_finding(summary, kind):
    [report] = parse(f"Test report by @a\n**SUCCESS**\n{summary}")

    assert (report.status, [finding.kind for finding in report.findings]) == ("success", [kind])


def test_a_thread_gives_each_report_once():
    thread = "\n".join(
        [COMMENT, "Odd.", COMMENTS_ONLY["one line"](COMMENT), FULL, COMMENT.replace("node7", "node8")]
    )

    assert [report.system.hostname for report in parse(thread)] == ["node7", None, "node8"]


@pytest.mark.parametrize("view", ["comment", "markdown"])
@pytest.mark.parametrize("version", ["4.9.4", "5.4.1"])
@pytest.mark.parametrize("status", ["failed", "partial", "error"])
def test_our_own_reports_read_back(view, version, status):
    ours = our_report(version, status=status)
    ours.builds += [Build(easyconfig="top-1.eb", status="skipped", reason="needs app-1.0.eb, which failed")]
    ours.findings += [Finding(kind="partial", message="This run is partial: it was told to do less.")] * (
        status == "partial"
    )
    ours.system.gpus = [Gpu(count=2, vendor="NVIDIA", model="Tesla T4", driver="535.1")]

    [read] = parse(VIEWS[view](ours))

    assert (read.status, read.succeeded, read.total) == (status, 1, 2)
    shared = {"hostname", "os_name", "os_version", "arch", "cpu_model", "microarch", "python"}
    assert read.system.model_dump(include=shared) == ours.system.model_dump(include=shared)
    if view == "comment":
        assert read.system.gpus == ours.system.gpus
    else:
        assert [(b.easyconfig, b.status) for b in read.builds] == [
            (b.easyconfig, b.status) for b in ours.builds
        ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "== Build succeeded for 1 out of 1",
        "Travis test report: 7/7 runs failed",
        "Test report by @a is on its way",
        "#### Test result\nfine",
    ],
)
def test_what_only_looks_like_a_report_is_refused(ebrig, here, text):
    (here / "pasted").write_text(text)

    printed = ebrig("report", "parse", "pasted")

    assert (printed.code, printed.out, "Expected a comment" in printed.err) == (2, "", True)


def test_the_command_prints_a_list_that_show_can_render(ebrig, here):
    (here / "pasted").write_text("\ufeff" + COMMENT + FULL)

    for document in json.loads(ebrig("report", "parse", "pasted").out):
        (here / "report.json").write_text(json.dumps(document))
        assert "for 1 out of 3" in ebrig("report", "show", ".", "--format", "comment").out


@settings(derandomize=True, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    strategies.sampled_from([COMMENT, FULL]),
    strategies.integers(0, 1300),
    strategies.integers(0, 80),
    strategies.text(max_size=4),
)
def test_a_damaged_report_is_read_or_refused(text, start, length, insert):
    try:
        reports = parse(text[:start] + insert + text[start + length :])
    except UsageError as refusal:
        assert "Expected a comment" in refusal.remedy
    else:
        assert {report.status for report in reports} <= {"success", "failed"}


@pytest.mark.parametrize(
    "filler", [" ", "\n", "> ", "* ", "FAIL ", "Test report by @", "Test report for a\n", "#"]
)
def test_a_megabyte_of_anything_takes_no_time(filler):
    started = time.process_time()

    assert (
        len(parse(FULL.replace("#### EasyBuild", filler * (1_000_000 // len(filler)) + "\n#### EasyBuild")))
        == 1
    )
    assert time.process_time() - started < 5


@needs_cases
def test_the_collected_real_reports():
    for row in map(json.loads, (CASES / "reports.jsonl").read_text().splitlines()):
        [report] = parse(row["text"])
        found = report.system.model_dump(exclude={"gpus": {"__all__": {"compute_capability"}}})
        found |= {"succeeded": report.succeeded, "total": report.total, "status": report.status.upper()}
        found |= {"easyblock_prs": report.easybuild.easyblock_prs}
        expected = {name: value for name, value in row["expect"].items() if value is not None}
        assert {name: found[name] for name in expected} == expected, row["id"]
    for thread in (CASES / "threads").iterdir():
        assert len(parse(thread.read_text())) == thread.read_text().count("Test report by")
