import json
import os
import re
import subprocess
import sys

import pytest

import ebrig as package
from ebrig.core.resources import VERSION


@pytest.fixture
def app(here):
    (here / "app-1.0.eb").write_text("name = 'app'\n")
    (here / "sources").mkdir()
    (here / "hooks.py").touch()
    return "app-1.0.eb"


def test_version(ebrig):
    assert ebrig("--version").out == f"ebrig {VERSION}\n"


def test_help_loads_no_slow_library():
    script = (
        "import sys; from ebrig.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert "ebrig.cli" in loaded.split()
    assert not {"docker", "jinja2", "rich", "yaml", "ebrig.builds", "ebrig.core.report"} & set(loaded.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ebrig bu", ["build"]),
        ("ebrig build --os debian-1", ["debian-11", "debian-12", "debian-13"]),
        ("ebrig build x.eb --engine p", ["podman"]),
        ("ebrig report show run --format j", ["json", "junit"]),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" ")), "_EBRIG_COMPLETE": "complete_bash"}
    result = subprocess.run(
        [sys.executable, "-m", "ebrig"], env=os.environ | words, capture_output=True, text=True
    )

    assert result.stdout.split() == offered


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--os debain-12", "Did you mean 'debian-12'?"),
        ("--engine podmann", "Did you mean 'podman'?"),
        ("--arch x86", "Did you mean 'x86_64'?"),
        ("--network hots", "Did you mean 'host'?"),
        ("./app-1.1.eb", "Did you mean 'app-1.0.eb'?"),
        ("--sources source", "Did you mean 'sources'?"),
        ("--robot-path source/deeper", "Did you mean 'sources'?"),
        ("--sources hooks.py", "is not a folder"),
        ("--mount source:/data", "Did you mean 'sources'?"),
        ("--mount sources:data", "must be an absolute path"),
        ("--mount sources:/opt", "would cover the prefix"),
        ("--prefix apps", "must be an absolute path"),
        ("--prefix /usr/", "The container needs /usr"),
        ("--prefix /a;b", "a path of letters"),
        ("--timeout soon", "not a duration"),
        ("--timeout 0", "not a duration"),
        ("--env NOT_SET_ANYWHERE", "this variable is not set"),
        ("--env 1=2", "NAME or NAME=VALUE"),
        ("--packages bc;reboot", "not a package name"),
        ("--packages gfortran,g++", "Give one name at a time"),
        ("--easybuild latest", "neither a release nor a folder"),
        ("--easybuild sources", "no checkouts of easybuild-framework"),
        ("--base-image absent.tar", "does not exist"),
        ("--base-image hooks.py", "Cannot read the image"),
        ("--base-image a$b", "neither a file nor an image name"),
        ("--base-image debian:12 --bootstrap", "exclude each other"),
        ("--optarch cascadlake", "Did you mean 'cascadelake'?"),
        ("--optarch power9le --arch x86_64", "is not a CPU of x86_64"),
        ("--optarch cascade-lake", "Did you mean 'cascadelake'?"),
        ("--os rhel-7.6", "Did you mean 'centos-7.6'?"),
        ("--os rhel-8.10", "Did you mean 'rhel-8'?"),
        ("--os centos-7 --arch aarch64", "Use --easybuild 4.9.4"),
        ("-- --enable-job", "Submit the ebrig command"),
        ("--python 2.7", "Use --easybuild 4.9.4"),
        ("--os ubuntu-18.04", "Use --easybuild 4.9.4"),
        ("--os centos-7 --bootstrap", "cannot make CentOS"),
        ("--gpus some", "all, or ids"),
        ("--gpus all --arch ppc64le", "emulated architecture cannot use GPUs"),
        ("--mirror epl=http://m/epel", "Did you mean 'epel'?"),
        ("--mirror http://me:secret@m/debian", "with no password"),
        ("--ca-certificate hooks.py", "holds no certificate"),
        ("--recipe hooks.py", "neither FROM nor Bootstrap"),
        ("--image a:1 --recipe hooks.py", "exclude each other"),
        ("absent.yml", "does not exist"),
        ("sources", "holds no easyconfig"),
        ("-- --hooks=hook.py", "Did you mean 'hooks.py'?"),
        ("-- --installpath /apps", "Use ebrig's --prefix."),
        ("-- --job", "Submit the ebrig command"),
        ("-- -u", "comment.md"),
        ("-- --robot=sources", "Use ebrig's --robot-path"),
        ("-- --installp=/apps", "in full"),
        ("-- other.eb", "Name easyconfigs before --."),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(ebrig, here, app, arguments, expected):
    before = set(here.iterdir())

    printed = ebrig("build", app, "--os", "debian-12", *arguments.split())

    assert (printed.code, printed.out, printed.err.count("Error:")) == (2, "", 1)
    assert expected in printed.err
    assert set(here.iterdir()) == before


def test_an_easyconfig_in_another_encoding_is_named_as_such(ebrig, here):
    (here / "app.eb").write_bytes("name = 'app'\ndescription = 'café'\n".encode("latin-1"))

    printed = ebrig("build", "app.eb", "--os", "debian-12")

    assert (printed.code, "is not UTF-8 (line 2)" in printed.err) == (2, True)


@pytest.mark.parametrize("held", ["out/.hidden", "out"])
def test_a_run_directory_that_holds_something_is_left_alone(ebrig, here, app, held):
    (here / held).parent.mkdir(exist_ok=True)
    (here / held).write_text("mine")

    printed = ebrig("build", app, "--os", "debian-12", "--out", "out")

    assert (printed.code, "is not empty" in printed.err) == (2, True)
    assert (here / held).read_text() == "mine"


@pytest.mark.parametrize("engine", ["auto", "docker", "podman", "apptainer"])
def test_no_engine_is_an_error_with_a_whole_report(ebrig, here, app, engine):
    printed = ebrig("build", app, "--os", "debian-12", "--engine", engine, "--out", "out", "--json")

    report = json.loads(printed.out)
    assert (printed.code, report["status"], report["findings"][0]["kind"]) == (3, "error", "engine")
    assert (report["succeeded"], report["total"], report["builds"][0]["status"]) == (0, 1, "skipped")
    assert {"report.json", "report.md", "comment.md", "junit.xml", "logs"} <= set(os.listdir("out"))
    assert "**NO VERDICT**" in (here / "out/comment.md").read_text()


def test_runs_in_the_same_second_get_their_own_directories(ebrig, here, app):
    for _ in range(3):
        ebrig("build", app, "--os", "debian-12", "--engine", "podman")

    assert len(list(here.glob("ebrig-runs/*-app-1.0-debian-12*/report.json"))) == 3


def test_the_python_interface(app):
    report = package.build(app, os="debian-12", engine="docker", out="out")

    assert isinstance(report, package.Report)
    assert (report.status, package.load_report("out")) == ("error", report)
    with pytest.raises(package.EbrigError, match="Did you mean 'engine'"):
        package.build(app, engin="docker")


def test_a_file_that_only_shares_a_suffix_is_not_suggested(ebrig, here):
    (here / ".gitlab-ci.yml").touch()

    assert ebrig("build", "stack.yml", "--os=debian-12").err.endswith("does not exist.\nCheck the path.\n")


def test_the_help_begins_with_ten_options_and_has_none_that_only_pipelines_pass(ebrig):
    build, matrix = (ebrig(command, "--help").out for command in ("build", "matrix"))

    first = build.partition("The most used options:")[2].partition("\n\n")[0]
    own = build.partition("Options of this command:")[2].partition("\n\n")[0]
    assert len(re.findall(r"(?m)^  --", first)) == 10
    assert re.findall(r"(?m)^  (--\S+)", own) == ["--resume", "--detach", "--collect"]
    assert not re.search("--part |--cpu-only|--passed-in|--default-", matrix)
