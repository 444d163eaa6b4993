from pathlib import Path

import pytest

from ebrig.builds.resolve import host_configuration
from ebrig.core.errors import UsageError
from ebrig.core.request import BuildRequest, Options
from ebrig.core.settings import load_options
from ebrig.easybuild import arguments, configuration
from ebrig.matrix.cell import MatrixRequest
from ebrig.matrix.expansion import Matrix


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def merged(words="", **options):
    given = arguments.parse(words.split())
    return list(map(str, configuration.merged(given, Options(**options), [Path.cwd()])))


@pytest.mark.parametrize("saved", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
def test_a_configuration_file_is_read_as_eb_reads_it(here, monkeypatch, saved):
    monkeypatch.setenv("HOME", "/home/you")
    write("site/hooks.py")
    write("site/base.cfg", saved("[DEFAULT]\nTOP = %(HOME)s/top\n[override]\nparallel = 8\nrpath = yes\n"))
    text = """\
# The site's own.
[MAIN]
debug = 1
[basic]
robot =
job = False
[config]
hooks: hooks.py
[job]
cores = 1
[override]
parallel = 1
rpath = off
sysroot = %(TOP)s
mpi-cmd-template = mpirun -n %%(nr_ranks)s %%(cmd)s
"""
    write("site/more.cfg", saved(text))

    assert merged("--configfiles=site/base.cfg,site/more.cfg") == [
        *("--debug", "--robot=", "--disable-job", f"--hooks={here}/site/hooks.py", "--job-cores=1"),
        *("--parallel=1", "--disable-rpath", "--sysroot=/home/you/top"),
        "--mpi-cmd-template=mpirun -n %(nr_ranks)s %(cmd)s",
    ]


def test_an_argument_beats_a_variable_which_beats_a_file():
    write("a.cfg", "[override]\numask=1\nparallel=1\nmax-parallel=1\nskip-test-step=1\nrpath=1\noptarch=O2\n")
    env = [
        "CONFIGFILES=a.cfg",
        "PARALLEL=2",
        "MAX_PARALLEL=2",
        "RPATH=0",
        "DISABLE_TRACE=1",
        "ACCEPT_EULA_FOR=A",
    ]
    words = "--max-parallel=3 --disable-skip-test-step --accept-eula-for=B"

    assert merged(words, env=[f"EASYBUILD_{each}" for each in env], optarch="GENERIC") == [
        *("--umask=1", "--rpath", "--parallel=2", "--disable-trace", "--max-parallel=3"),
        *("--disable-skip-test-step", "--accept-eula-for=A,B"),
    ]


def test_a_secret_in_a_variable_becomes_no_argument_and_still_beats_a_file():
    write("a.cfg", "[override]\nextra-source-urls = https://other.example\n")

    assert (
        merged("--configfiles=a.cfg", env=["EASYBUILD_EXTRA_SOURCE_URLS=https://a:s3cret@site.example"]) == []
    )


def test_a_configuration_file_may_lie_in_a_mount():
    write("site/a.cfg", "[config]\nhooks = /site/hooks.py\n")

    assert merged("--configfiles=/site/a.cfg", mount=["site:/site"]) == ["--hooks=/site/hooks.py"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("token = s3cret\n", "Line 1 .* is in no section"),
        ("[config]\ns3cret\n", "Cannot read line 2"),
        ("[overide]\nrpath = 1\n", "Did you mean 'override'"),
        ("[config]\nrpath = 1\nrpath = 0\n", "'rpath' in section 'config' already exists"),
        ("[config]\numask = %(s3cret)s\n", "Cannot fill in the value of umask"),
        ("[basic]\nrobot-paths = /e:%(DEFAULT_ROBOT_PATHS)s\n", "a.cfg: .*--robot-path"),
        ("[override]\nfilter-deps = zlib,M4  # ours\n", "comment or the quotes of filter-deps"),
        ("[override]\nhide-deps = 'zlib'\n", "comment or the quotes of hide-deps"),
        ("[basic]\nrobot = /e\n", "--robot-path"),
        ("[config]\nrepositorypath = /apps/ebfiles\n", "no build can write"),
    ],
)
def test_a_wrong_configuration_file(text, expected):
    write("a.cfg", text)

    with pytest.raises(UsageError, match=expected) as refusal:
        merged("--configfiles=a.cfg")

    assert "s3cret" not in str(refusal.value)


def test_all_refused_options_of_a_file_are_named_at_once():
    write("a.cfg", "[config]\ninstallpath = /apps\nsourcepath = /sources\nbuildpath = /tmp\n")

    with pytest.raises(UsageError, match="--prefix") as refusal:
        merged("--configfiles=a.cfg")

    assert ["--sources" in refusal.value.evidence[0], "--work-dir" in refusal.value.evidence[1]] == [
        True,
        True,
    ]


def test_eb_args_of_the_settings_come_first_and_name_files_beside_them(here, monkeypatch):
    write("site/hooks.py")
    write("site/blocks/a.py")
    top = 'eb_args = "--hooks site/hooks.py --include-easyblocks=site/blocks/*.py"\n'
    write("ebrig.toml", top + '[matrix]\nos = "debian-12"\neb_args = ["--rpath"]\n')
    monkeypatch.chdir("site")
    expected = ("--hooks", f"{here}/site/hooks.py", f"--include-easyblocks={here}/site/blocks/*.py")

    [cell] = Matrix(MatrixRequest(easyconfigs=("a.eb",), eb_args=("-d",))).cells()

    assert (load_options({}).eb_args, cell.request.eb_args) == (expected, (*expected, "--rpath", "-d"))


def test_what_has_been_carried_over_from_the_host_is_not_named(here, monkeypatch):
    for name, value in {"INSTALLPATH": "/apps", "SOURCEPATH": "/s", "RPATH": "1", "UMASK": "002"}.items():
        monkeypatch.setenv(f"EASYBUILD_{name}", value)
    for name in "ab":
        write(here.parent / f"site/easybuild.d/{name}.cfg")
    words = ("--rpath", "--ignoreconfigfiles=../site/easybuild.d/a.cfg")
    request = BuildRequest(easyconfigs=(), eb_args=words, options=Options(prefix="/apps"))

    [finding] = host_configuration.findings(request)

    assert finding.advice.endswith(
        f"add: --env EASYBUILD_UMASK -- --configfiles={here.parent}/site/easybuild.d/b.cfg"
    )
    assert finding.advice.startswith("EASYBUILD_SOURCEPATH cannot be passed on. Use ebrig's --sources. To")
