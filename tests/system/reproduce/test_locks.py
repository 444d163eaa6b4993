"""Building exactly the same again, from a run, a bundle or a lock, and under --check."""

import json
import platform
import shutil
import tarfile

import pytest

from tests.support.projects import Project, archive, sha256
from tests.support.rigs import Rig

PATCH = "--- a/word\n+++ b/word\n@@ -1 +1 @@\n-old\n+caf\xe9\n".encode("latin-1")
HOOKS = """import os, sys
sys.path.insert(0, os.path.dirname(__file__))
import helper

def pre_install_hook(self):
    self.cfg.update('preinstallopts', helper.WORDS)
"""
EASYBLOCK = """from easybuild.easyblocks.generic.configuremake import ConfigureMake

class EB_app(ConfigureMake):
    def install_step(self):
        self.cfg.update('preinstallopts', 'BLOCK=own ')
        super().install_step()
"""
# All that tells one host, engine and user from another, and that software often records.
RECORDING = """
cc -g -o "$PREFIX/app" app.c
cp word "$PREFIX"
{ echo "$HOOK $BLOCK $COLOUR $USER $TMPDIR"; id -un; id -gn; uname -n; date +%Z; } > "$PREFIX/facts"
python3 -c 'print({"a", "b", "c", "d", "e", "f", "g"})' >> "$PREFIX/facts"
echo 'x = 1' > "$PREFIX/m.py"
(cd "$PREFIX" && PYTHONDONTWRITEBYTECODE= python3 -c 'import m')
"""
VARYING = """
cd "$PREFIX"
date +%s%N > stamp
mktemp > where
seq -f 'word%g' 40 | shuf > list
echo "const char *built = \\"on $(date +%T.%N)\\";" > /tmp/a.c
cc -c /tmp/a.c -o /tmp/a.o && ar rc lib.a /tmp/a.o
head -c 100000 /dev/urandom > noise
"""
CAUSES = {"stamp": "time", "where": "path", "list": "order", "lib.a": "time", "noise": "unknown"}


def site(project):
    """Returns the arguments of its build. Its sources are in `archives`."""
    project.software("base", folder="repository/b/base")
    files = {"word": "old\n", "app.c": "int main(void) { return sizeof __DATE__ __TIME__; }\n"}
    uses = {"dependencies": [("base", "1.0")], "patches": ["word.patch"], "easyblock": "EB_app"}
    app = project.software("app", folder="repository/a/app", install=RECORDING, files=files, **uses)
    project.write("repository/a/app/word.patch", PATCH)
    project.write("repository/hooks.py", HOOKS)
    project.write("repository/helper.py", "WORDS = 'HOOK=ran '\n")
    project.write("repository/app.py", EASYBLOCK)
    for source in project.folder.glob("repository/*/*/*.tar"):
        project.write(f"archives/{source.name}", source.read_bytes())
        source.unlink()
    options = ["--robot-path=repository", "--sources=archives", "--env=COLOUR=blue", "--optarch=GENERIC"]
    return [app, *options, "--", "--hooks=repository/hooks.py", "--include-easyblocks=repository/app.py"]


def causes(differences):
    return {each["path"].rpartition("/")[2]: each["cause"] for each in differences}


def rows(result):
    return {row["aspect"]: row for row in result.json["fidelity"]}


@pytest.mark.parametrize("other", ["apptainer", pytest.param("podman-rootless", marks=pytest.mark.slow)])
def test_a_lock_gives_the_same_bytes_under_another_engine_and_user_without_the_repository(folder, other):
    project = Project(folder, Rig("docker-root"))
    first = project.build(*site(project)).assert_status("success")
    lock = first.read("lock.json")
    assert (facts := first.installed("app", "facts")).startswith("ran own blue builder /tmp/eb-")
    assert sha256((folder / "archives/app-1.0.tar").read_bytes()) in lock
    assert not [
        word for word in (str(folder), platform.node(), first.report["run"]["started"][:10]) if word in lock
    ]
    project.write("from-a-colleague.json", lock)
    shutil.rmtree(folder / "repository")
    shutil.rmtree(first.directory)

    again = project.on_a_new_host(Rig(other)).reproduce("from-a-colleague.json", "--sources=archives")

    assert again.assert_status("success").statuses == {"base-1.0.eb": "built", "app-1.0.eb": "built"}
    assert again.installed("app", "facts") == facts
    assert (again.json["identical"], again.json["differences"], again.json["verdict"]) == (
        True,
        [],
        "both-pass",
    )
    assert [rows(again)[name]["match"] for name in ("os packages", "files", "sources", "variables")] == [
        "same"
    ] * 4
    assert again.read("lock.json") == lock


def test_a_lock_takes_the_engines_image_on_a_cache_that_has_never_seen_it(project):
    project.write("hooks.py", "")
    first = project.build(project.software("app"), "--", "--hooks=hooks.py").assert_status("success")
    other = project.on_a_new_host()
    (other.rig.cache / "runtimes").unlink()

    again = other.reproduce(first.directory / "lock.json", "--sources=.")

    assert (again.json["identical"], again.read("lock.json")) == (True, first.read("lock.json"))
    assert rows(again)["options"]["theirs"] == rows(again)["options"]["ours"] == "--hooks=hooks.py"


def test_a_run_and_its_bundle_have_one_lock_and_say_where_and_why_the_bytes_differ(project):
    project.software("base", install='date +%s%N > "$PREFIX/below"')
    app = project.software("app", install=VARYING, dependencies=[("base", "1.0")])
    first = project.build(app).assert_status("success")
    assert project.ebrig("export", first.directory, "-o", "app.tar.gz").code == 0
    with tarfile.open(project.folder / "app.tar.gz") as bundle:
        assert bundle.extractfile("lock.json").read().decode() == first.read("lock.json")

    of_the_run = project.reproduce(first.directory)
    of_the_bundle = project.on_a_new_host().reproduce("app.tar.gz", "--sources=.")

    assert (of_the_run.code, of_the_run.json["identical"]) == (0, False)
    assert causes(of_the_run.json["differences"]) == CAUSES
    assert causes(of_the_bundle.json["differences"]) == CAUSES | {"below": "time"}
    [library] = [
        each for each in of_the_bundle.json["differences"] if each["path"] == "software/app/1.0/lib.a"
    ]
    assert library["where"].startswith("in the member a.o, in the section .rodata, at ")
    assert (of_the_run.build("base")["identical"], of_the_run.build("app")["identical"]) == (True, False)
    assert "diffoscope" in of_the_run.read("report.md")


@pytest.mark.slow
def test_a_lock_alone_names_the_causes_that_the_new_files_show(project):
    project.software("base", install='date +%s%N > "$PREFIX/below"')
    first = project.build(project.software("app", install=VARYING, dependencies=[("base", "1.0")]))

    again = project.on_a_new_host().reproduce("-", "--sources=.", stdin=first.read("lock.json"))

    assert causes(again.json["differences"]) == CAUSES | {"list": "unknown", "1.0": "unknown"}


@pytest.mark.slow
def test_equal_builds_have_equal_locks_and_an_edit_shows_as_its_lines(project):
    app, other = (project.software(name, dependencies=[("base", "1.0")]) for name in ("app", "other"))
    project.software("base")
    first = project.build(app, other).assert_status("success")
    shutil.copytree(project.folder, project.folder / "clone", ignore=shutil.ignore_patterns(".*", "run*"))

    second = project.build(f"clone/{other}", f"clone/{app}", "--jobs=1", "--", "--parallel=1", "--debug")
    project.write(app, (project.folder / app).read_text() + "moduleclass = 'tools'\n")
    edited = project.build(app, other)

    assert (second.statuses["base-1.0.eb"], second.read("lock.json")) == ("cached", first.read("lock.json"))
    added = set(edited.read("lock.json").splitlines()) - set(first.read("lock.json").splitlines())
    assert "    \"moduleclass = 'tools'\"," in added
    assert not [line for line in added if "other" in line]


def test_a_source_with_another_hash_is_never_used(project):
    first = project.build(project.software("app")).assert_status("success")
    project.write("right/app-1.0.tar", (project.folder / "app-1.0.tar").read_bytes())
    project.write("wrong/app-1.0.tar", archive({"Makefile": "all check install:\n"}))
    lock = first.directory / "lock.json"

    wrong = project.reproduce(lock, "--sources=wrong")
    both = project.reproduce(lock, "--sources=wrong", "--sources=right")

    assert (wrong.assert_status("failed").cause["kind"], wrong.json["identical"]) == ("checksum", None)
    assert "app-1.0.tar is not the file that the lock names" in wrong.cause["message"]
    assert (rows(wrong)["sources"]["match"], wrong.json["verdict"]) == ("different", "inconclusive")
    assert both.assert_status("success").json["identical"] is True


@pytest.mark.slow
def test_a_lock_mounts_nothing_and_names_what_it_needs(project):
    stack = project.folder / "stack"
    below = project.build(project.software("base"), f"--prefix={stack}").assert_status("success")
    shutil.copytree(below.directory / below.build("base")["tree"], stack, symlinks=True)
    project.write(
        "data/hooks.py", "def post_install_hook(self):\n    open(self.installdir + '/hooked', 'w')\n"
    )
    app = project.software(
        "app", install='cat /data/* > "$PREFIX/seen" || true', dependencies=[("base", "1.0")]
    )
    given = ["--mount", f"{project.folder}/data:/data", "--stack", str(stack)]
    token = {"env": {"API_TOKEN": "hunter2-hunter2"}}
    first = project.build(app, *given, "--env=API_TOKEN", "--", "--hooks=/data/hooks.py", **token)
    assert "hunter2" not in first.assert_status("success").read("lock.json")

    told = project.reproduce(first.directory, "--dry-run")
    without = project.reproduce(first.directory / "lock.json", "--sources=.", **token)
    exact = project.reproduce(first.directory, *given, "--env=API_TOKEN", **token)
    project.write("data/more", "")
    changed = project.reproduce(first.directory / "lock.json", "--sources=.", *given)

    [needed] = [each for each in told.json["known"] if each["kind"] == "lock"]
    assert needed["advice"].endswith(" ".join([*given, "--env", "API_TOKEN"]))
    assert (without.code, without.json["verdict"], without.json["identical"]) == (1, "inconclusive", None)
    assert {rows(without)[name]["match"] for name in ("mounts", "stacks", "variables")} == {"different"}
    assert (exact.json["identical"], exact.read("lock.json")) == (True, first.read("lock.json"))
    assert (rows(changed)["mounts"]["match"], rows(changed)["stacks"]["match"]) == ("different", "same")


@pytest.mark.slow
def test_the_entries_of_an_easystack_keep_their_own_options_and_files(project):
    for name in ("one", "two"):
        project.software(name, folder=name, install='echo $WORD > "$PREFIX/word"')
        project.write(f"{name}/hooks.py", f"import os\nos.environ['WORD'] = '{name}'\n")
    entries = [{f"{n}/{n}-1.0.eb": {"options": {"hooks": f"{n}/hooks.py"}}} for n in ("one", "two")]
    first = project.build(project.write("stack.yml", json.dumps({"easyconfigs": entries})))

    again = project.reproduce(first.directory / "lock.json", "--sources=one", "--sources=two")

    assert (again.json["identical"], again.read("lock.json")) == (True, first.read("lock.json"))


def test_check_varies_the_host_the_cores_and_the_time_and_leaves_the_status(some_project):
    telling = 'cd "$PREFIX"; uname -n > name; nproc > cores; date +%F > day'
    plain, varying = some_project.software("plain"), some_project.software("varying", install=telling)

    checked = some_project.build(plain, varying, "--check").assert_status("success")

    assert (checked.build("plain")["identical"], checked.build("plain")["differences"]) == (True, [])
    assert checked.build("varying")["identical"] is False
    assert causes(checked.build("varying")["differences"]) == {"name": "host", "cores": "host", "day": "time"}
    [finding] = [each for each in checked.report["findings"] if each["kind"] == "reproducibility"]
    assert "SOURCE_DATE_EPOCH" in finding["advice"]


@pytest.mark.slow
def test_a_second_build_that_fails_compares_nothing(project):
    checked = project.build(project.software("app", build="test $(uname -n) = localhost"), "--check")

    assert checked.assert_status("success").build("app")["identical"] is None
    assert "The second build of app-1.0.eb did not pass" in checked.read("report.md")


@pytest.mark.slow
def test_jobs_on_a_cluster_give_the_lock_of_a_local_run(cluster_project, start_slurm):
    start_slurm()
    cluster_project.software("base")
    app = cluster_project.software("app", dependencies=[("base", "1.0")])

    checked = cluster_project.build(app, "--executor=slurm", "--check").assert_status("success")
    again = cluster_project.on_a_new_host().reproduce(checked.directory)

    assert checked.build("app")["identical"] is True
    assert (again.json["identical"], again.read("lock.json")) == (True, checked.read("lock.json"))


@pytest.mark.slow
def test_a_comment_in_a_cached_dependency_is_no_difference_and_only_credentials_are_masked(project):
    base, app = project.software("base"), project.software("app", dependencies=[("base", "1.0")])
    project.write("hooks.py", "# Basic configuration, with ?token={placeholder}\nconfiguration = {}\n")
    project.build(app, "--", "--hooks=hooks.py").assert_status("success")
    project.write(base, (project.folder / base).read_text() + "# from https://me:hunterhunter@127.0.0.1/\n")
    lock = project.build(app, "--", "--hooks=hooks.py").read("lock.json")

    again = project.on_a_new_host().reproduce("-", "--sources=.", stdin=lock)

    assert ("hunterhunter" in lock, "# Basic configuration, with ?token={placeholder}" in lock) == (
        False,
        True,
    )
    assert (again.json["identical"], again.json["verdict"]) == (True, "both-pass")
