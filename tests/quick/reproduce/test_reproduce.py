"""What `reproduce` chooses, seen through dry runs, and how it judges two failures."""

import json

import pytest

from ebrig.core.host import cpu
from ebrig.core.report import Build, Finding, Report
from ebrig.reproduce.result import judge
from tests.support import posts
from tests.support.cases import CASES, needs_cases, rows

XEON = "Intel(R) Xeon(R) Gold 6240 CPU @ 2.60GHz"


@pytest.fixture
def dry_run(ebrig, here):
    def run(text, *arguments):
        (here / "pasted").write_text(text)
        printed = ebrig("reproduce", "pasted", "--dry-run", "--json", "--offline", *arguments)
        assert printed.code == 0, printed
        assert not (here / "ebrig-runs").exists()
        result = json.loads(printed.out)
        return result | {"said": printed.err, "rows": {row["aspect"]: row for row in result["fidelity"]}}

    return run


@pytest.mark.parametrize(
    ("system", "expected", "match"),
    [
        (f"n - Linux centos linux 7.9.2009, x86_64, {XEON}, Python 3.6.8", ("centos-7.9", "x86_64"), "same"),
        (f"n - Linux RHEL 8.6, x86_64, {XEON}, Python 3.6.8", ("rhel-8.6", "x86_64"), "close"),
        ("n - Linux RHEL 7.6, 8335-GTX, Python 2.7.5", ("centos-7.6", "ppc64le"), "close"),
        (f"n - Linux Ubuntu 20.04, x86_64, {XEON}, Python 3.8.10", ("ubuntu-20.04", "x86_64"), "same"),
        (
            "n - Linux Rocky Linux 9.4, AArch64, ARM UNKNOWN (neoverse_v1), Python 3.9.18",
            ("rocky-9", "aarch64"),
            "close",
        ),
        (f"n - Linux SLES 15_SP4, x86_64, {XEON}, Python 3.6.15", ("opensuse-leap-15.5", "x86_64"), "close"),
    ],
)
def test_the_system_is_the_nearest_in_the_catalogue(dry_run, system, expected, match):
    result = dry_run(posts.comment(system))

    assert (result["request"]["os"], result["request"]["arch"]) == expected
    assert (result["rows"]["os"]["match"], result["verdict"]) == (match, None)


@pytest.mark.parametrize(
    ("theirs", "ours", "compiler"),
    [
        ("Zorin OS 16", "ubuntu-20.04", "same"),
        ("Linux Mint 21.3", "ubuntu-22.04", "same"),
        ("LMDE 6", "debian-12", "same"),
        ("Pop!_OS 22.04", "ubuntu-22.04", "same"),
        ("Oracle Linux Server 9.4", "rhel-9", "same"),
        ("Springdale Open Enterprise Linux 8.10", "rhel-8", "same"),
        ("Springdale Linux 7.9", "centos-7.9", "same"),
        ("AlmaLinux 10.1", "almalinux-10", "same"),
        ("Rocky Linux 10.0", "rocky-10", "same"),
        ("Fedora Linux 45", "fedora-45", "same"),
        ("Fedora Linux 37", "debian-12", "same"),
        ("Ubuntu 26.04", "fedora-44", "different"),
        ("SLES 15-SP6", "opensuse-leap-15.6", "same"),
        ("Amazon Linux 2023", "almalinux-9", "same"),
    ],
)
def test_a_derivative_is_its_parent_and_else_glibc_and_gcc_decide(dry_run, theirs, ours, compiler):
    result = dry_run(posts.comment(f"n - Linux {theirs}, x86_64, {XEON}, Python 3.9.1"))

    assert (result["request"]["os"], result["rows"]["compiler"]["match"]) == (ours, compiler)


@pytest.mark.parametrize(
    ("hardware", "flags"),
    [
        ("x86_64, Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz (icelake)", "-march=icelake-server"),
        ("x86_64, Intel Xeon Processor (Icelake)", "-march=icelake-server"),
        ("x86_64, Intel(R) Core(TM) i7-1065G7 CPU @ 1.30GHz", "-march=icelake-client"),
        ("AArch64, UNKNOWN, 1 x NVIDIA NVIDIA GH200 480GB, 550.54.15", "-mcpu=neoverse-v2"),
    ],
)
def test_the_cpu_target_of_servers(dry_run, hardware, flags):
    result = dry_run(posts.comment(f"n - Linux RHEL 9.4, {hardware}, Python 3.9.18"))

    assert result["request"]["optarch"] == flags


SYSTEM_INFO = """It fails for me. This is EasyBuild 4.9.2 (framework: 4.9.2, easyblocks: 4.9.2) on host n.
System information (n):

* OS:
  -> name: Rocky Linux
  -> version: 8.9 (Green Obsidian)
  -> platform name: x86_64-unknown-linux

* CPU:
  -> architecture: x86_64
  -> arch name: UNKNOWN (archspec is not installed?)
  -> model: AMD EPYC 7452 32-Core Processor

* GPU:
  -> NVIDIA
    -> 2x NVIDIA A100-SXM4-80GB, 535.104.12

* software:
  -> glibc version: 2.28
  -> Python version: 3.6.8
"""


@pytest.mark.parametrize(
    "pasted",
    [
        SYSTEM_INFO,
        SYSTEM_INFO.replace("* ", "").replace("->", "\N{EN DASH}>"),
        "> " + SYSTEM_INFO.replace("\n", "\r\n> "),
    ],
)
def test_the_system_information_of_an_issue_is_enough(dry_run, pasted):
    result = dry_run(pasted)

    assert [result["request"][name] for name in ("os", "optarch", "easybuild")] == [
        "rocky-8",
        "-march=znver2",
        "4.9.2",
    ]
    assert result["request"]["eb_args"] == ["--cuda-compute-capabilities=8.0"]
    assert "holds no test report" in result["said"]


def test_dashes_and_quotes_as_an_editor_leaves_them(dry_run):
    text = posts.full_report(options=["--filter-deps='zlib'", "--rpath"]) + posts.comment()
    edited = (
        text.replace("--", "\N{EN DASH}")
        .replace(" - ", " \N{EM DASH} ")
        .replace("'", "\N{RIGHT SINGLE QUOTATION MARK}")
    )

    for number in ("1", "2"):
        assert dry_run(edited, "--pick", number) == dry_run(text, "--pick", number)


def test_compare_shows_the_variables_that_differ_but_not_those_of_a_login(ebrig, here):
    for name, variables in (("a", "CC = gcc\nSSH_TTY = 1"), ("b", "CPATH = /x\nCC = gcc\nSLURM_JOB_ID = 7")):
        (here / name).write_text(posts.full_report().replace("LANG = C", variables))

    compared = json.loads(ebrig("compare", "a", "b", "--json").out)

    assert {each["aspect"]: each["values"] for each in compared["differences"]} == {
        "variable CPATH": ["unset", "/x"],
        "variable SLURM_*": ["unset", "set"],
    }


@needs_cases
def test_the_collected_systems(dry_run):
    for row in rows("systems.jsonl"):
        request = dry_run(row["text"])["request"]
        assert request["os"].startswith(tuple(row["expect"]["os_prefix"])), row["id"]
        assert row["expect"].get("optarch_contains", "") in (request["optarch"] or ""), row["id"]


def test_python_2_takes_an_easybuild_that_runs_on_it(dry_run):
    request = dry_run(posts.comment(f"n - Linux centos linux 7.7.1908, {XEON}, Python 2.7.5"))["request"]

    assert (request["python"], request["easybuild"][:2]) == ("2.7", "4.")


@pytest.mark.parametrize(("host", "compile_only"), [("icelake", False), ("zen2", True)])
def test_their_native_cpu_is_named(dry_run, monkeypatch, host, compile_only):
    monkeypatch.setattr(cpu, "microarchitecture", lambda: host)
    monkeypatch.setattr(cpu, "lacks_for", lambda *_: ["avx512f"] * compile_only)

    request = dry_run(posts.comment(f"n - Linux RHEL 8.6, x86_64, {XEON}, Python 3.6.8"))["request"]

    assert (request["optarch"], request["compile_only"]) == ("-march=cascadelake", compile_only)


def test_a_flag_beats_every_choice(dry_run):
    flags = ["--os", "debian-11", "--easybuild", "4.8.2", "--optarch", "GENERIC"]

    result = dry_run(posts.full_report(options=["--optarch='march=haswell'"]), *flags)

    assert [result["request"][name] for name in ("os", "easybuild", "optarch")] == flags[1::2]
    assert [result["rows"][name]["match"] for name in ("os", "easybuild")] == ["different", "different"]


def test_only_options_that_shape_a_build_are_carried_over(dry_run):
    kept = ["--rpath", "--cuda-compute-capabilities=7.0,8.0"]
    others = ["--hooks='/site/hooks.py'", "--filter-deps='a;reboot'", "--optarch='-B/tmp/x'"]

    result = dry_run(posts.full_report(options=[*kept, *others, "--installpath='/apps'"]))

    assert [word for word in result["request"]["eb_args"] if "from-pr" not in word] == kept
    assert {"--hooks", "--filter-deps", "--optarch"} <= set(result["left_out"])
    assert not any(text in result["command"] for text in ("/site", "/apps", "reboot", "/tmp/x"))


def test_the_commits_of_a_full_report_are_used(dry_run):
    commits = ["a" * 40, "b" * 40]

    result = dry_run(posts.full_report(versions=[f"4.9.1.dev0-r{commit}" for commit in commits]))

    assert (result["request"]["easybuild"], result["rows"]["easybuild"]["match"]) == (
        ",".join(commits),
        "same",
    )


def test_a_bare_comment_gets_a_guess_by_its_date(dry_run):
    above = "Using easyblocks from PR(s) https://github.com/easybuilders/easybuild-easyblocks/pull/12\n"

    result = dry_run(posts.comment(above=above), "--at", "2023-03-01")

    assert (result["request"]["easybuild"], result["request"]["easyblock_prs"]) == ("4.7.1", [12])
    assert "guess" in result["rows"]["easybuild"]["note"]
    assert "does not name its easyconfig" in result["said"]


def test_a_real_run_needs_an_easyconfig_and_consent_to_emulate_a_toolchain(ebrig, here):
    (here / "pasted").write_text(
        posts.comment("n - Linux RHEL 8.6, POWER, 8335-GTX (power9le), Python 3.6.8")
    )

    unnamed = ebrig("reproduce", "pasted", "--offline")
    emulated = ebrig("reproduce", "pasted", "PyTorch-1.9.0-foss-2020b.eb", "--offline")

    assert (unnamed.code, emulated.code) == (2, 2)
    assert "--from-pr" in unnamed.err
    assert "under emulation" in emulated.err.splitlines()[-2]


def test_of_a_thread_the_last_failure_is_taken_and_set_against_the_passing(dry_run, here):
    gpu = f"n - Linux Ubuntu 20.04, x86_64, {XEON}, 1 x NVIDIA Tesla T4, 510.47.03, Python 3.8.10"
    thread = posts.comment() + posts.comment(gpu) + posts.comment(passed=True)
    (here / "log").write_text("cp: error writing 'x': No space left on device\n")

    result = dry_run(thread, "--their-log", "log")

    assert (result["picked"], dry_run(thread, "--pick", "1")["picked"]) == (2, 1)
    assert [finding["kind"] for finding in result["known"]][:2] == ["disk-full", "correlation"]
    assert "Using number 2 of 3" in result["said"]
    assert result["rows"]["gpu"]["match"] == "different"
    assert "--cuda-compute-capabilities=7.5" in result["request"]["eb_args"]


def test_compare_names_what_separates_the_failing_from_the_passing(ebrig, here):
    def on(system, python, passed):
        return posts.comment(f"n - Linux {system}, x86_64, {XEON}, Python {python}", passed)

    (here / "good").write_text(on("RHEL 8.6", "3.6.8", True) + on("RHEL 8.4", "3.9.1", True))
    (here / "bad").write_text(on("Ubuntu 22.04", "3.9.1", False))

    compared = json.loads(ebrig("compare", "good", "bad", "--json").out)

    assert [each["aspect"] for each in compared["separating"]] == ["os"]
    assert "python" in [each["aspect"] for each in compared["differences"]]
    assert "correlation" in ebrig("compare", "good", "bad").out
    assert ebrig("compare", "bad").code == 2


def failing(name="a.eb", step="build", kind="compile-error", line="a.c:3:1: error: no x", tests=()):
    build = Build(easyconfig=name, requested=True, status="failed", failed_step=step, failed_tests=tests)
    findings = [Finding(kind=kind, message="", evidence=[line], easyconfig=name)] if kind else []
    return Report(status="failed", succeeded=0, total=1, builds=[build], findings=findings)


PASSING = Report(status="success", succeeded=1, total=1, builds=[Build(easyconfig="a.eb", status="built")])


@pytest.mark.parametrize(
    ("theirs", "ours", "doubts", "verdict"),
    [
        (failing(), failing(line="/other/a.c:3:9: error: no x"), [], "same-failure"),
        (failing(), failing(line="b.c:9:1: error: no y"), [], "different-failure"),
        (failing(), failing(step="test"), [], "different-failure"),
        (failing(), failing(kind="out-of-memory"), [], "different-failure"),
        (failing(tests=["t1", "t2"]), failing(step="test", tests=["t1", "t2"]), [], "same-failure"),
        (failing(tests=["t1"]), failing(tests=["t2"]), [], "different-failure"),
        (failing(step=None, kind=None), failing(), [], "failed"),
        (failing(), failing("dependency.eb"), [], "inconclusive"),
        (failing(), PASSING, [], "not-reproduced"),
        (failing(), PASSING, ["it ran without their GPU"], "inconclusive"),
        (failing(), Report(status="error", succeeded=0, total=1), [], "inconclusive"),
        (PASSING, PASSING, [], "both-pass"),
    ],
)
def test_the_verdict(theirs, ours, doubts, verdict):
    assert judge(theirs, ours, doubts)[0] == verdict


@needs_cases
@pytest.mark.parametrize("name", ["pytorch-1.4.0", "pytorch-1.9.0", "tensorflow-2.8.4"])
def test_every_report_of_the_collected_threads_can_be_attempted(dry_run, name):
    text = (CASES / f"threads/{name}.txt").read_text()
    for number in range(1, text.count("Test report by") + 1):
        assert dry_run(text, "--pick", number)["rows"]["os"]["match"] in ("same", "close")
