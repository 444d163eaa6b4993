import json
import shutil
import signal

import pytest

from tests.support import github, matrices
from tests.support.processes import wait_until

ON_12 = "debian-12-x86_64-eb5.4.1"
NEEDS_BASE = {"dependencies": [("base", "1.0")]}
EASYBLOCK = """
from easybuild.easyblocks.generic.bundle import Bundle
class EB_special(Bundle):
    pass
"""


class Queue:
    """A project with the repositories and the API of a GitHub."""

    def __init__(self, project, server):
        self.project, self.server, self.folder = project, server, project.folder / "review"
        self.easyconfigs = github.Repository(project.folder / ".mirror", "easyconfigs")
        self.easyconfigs.commit(self.files("base", install="date +%N > $PREFIX/stamp"))
        project.name_the_bases("debian-11", "debian-12")
        project.rig.environment |= {
            "EBRIG_GIT_MIRROR": str(project.folder / ".mirror"),
            "EBRIG_GITHUB_URL": server.url,
            "GITHUB_TOKEN": github.TOKEN,
        }

    def files(self, name, **parameters):
        self.project.software(name, folder=f".drafts/{name}", **parameters)
        drafts = (self.project.folder / ".drafts" / name).iterdir()
        return {f"{name[0]}/{name}/{path.name}": path.read_bytes() for path in drafts}

    def open(self, number, files, description=None):
        self.server.threads.setdefault(number, [])
        self.server.openings[number] = description
        return self.easyconfigs.pull_request(number, [files])[0]

    def command(self, *arguments):
        self.project.rig.give(self.project.folder)
        return ["review", "--os=debian-12", "--out=review", "--json", *arguments]

    def review(self, *arguments, **options):
        result = self.project.ebrig(*self.command(*arguments), **options)
        result.rows = {each["number"]: each for each in result.json["pull_requests"]}
        result.verdicts = {number: each["status"] for number, each in result.rows.items()}
        return result

    def report(self, place):
        return json.loads((self.folder / str(place) / "report.json").read_text())

    def builds(self, place):
        return {build["easyconfig"]: build["status"] for build in self.report(place)["builds"]}

    def comments(self):
        return {n: [each["body"] for each in thread] for n, thread in self.server.threads.items() if thread}

    def holds_the_token(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return any(github.TOKEN.encode() in path.read_bytes() for path in files)


@pytest.fixture
def server():
    with github.serving() as server:
        yield server


@pytest.fixture
def queue(project, server):
    return Queue(project, server)


def test_each_pull_request_gets_its_own_verdict_and_only_a_push_builds_it_again(queue):
    good = queue.open(1, queue.files("good", **NEEDS_BASE))
    queue.open(2, queue.files("bad", build="exit 1", **NEEDS_BASE))
    queue.open(3, {"README": "Words only."})

    first = queue.review(4, 2, 3, 1, "--post")

    assert (first.code, first.verdicts) == (1, {4: "error", 2: "failed", 3: "error", 1: "success"}), first
    assert "has no pull request 4" in first.stderr and "3 changes no easyconfig" in first.stderr
    assert sorted(queue.builds(number)["base-1.0.eb"] for number in (1, 2)) == ["built", "cached"]
    [passed], [failed] = (queue.comments()[number] for number in (1, 2))
    assert "**SUCCESS**" in passed and good in passed and "moved on" not in passed and "**FAILED**" in failed
    assert first.rows[1]["comment"] == queue.server.threads[1][0]["html_url"]
    assert (len(queue.comments()), first.rows[3]["comment"], queue.holds_the_token()) == (2, None, False)

    before = queue.report(1)
    mended = queue.open(2, queue.files("bad", **NEEDS_BASE))
    queue.easyconfigs.commit(queue.files("unrelated"))
    second = queue.review(1, 2, "--post")

    assert (second.code, second.verdicts) == (0, {1: "success", 2: "success"}), second
    assert (queue.report(1), queue.report(2)["changes"][0]["commit"]) == (before, mended)
    assert [len(queue.comments()[number]) for number in (1, 2)] == [1, 2]
    assert second.rows[1]["comment"] == first.rows[1]["comment"]


def test_what_one_pull_request_built_serves_another_only_under_the_same_key(queue):
    shows = {"install": "cat $EBROOTBASE/done > $PREFIX/saw", **NEEDS_BASE}
    other_base = queue.files("base", install="echo changed > $PREFIX/done")
    queue.open(1, other_base | queue.files("one", **shows))
    queue.open(2, queue.files("two", **shows))
    queue.project.write("ebrig.toml", "ccache = true\n")

    result = queue.review(1, 2, "--jobs=1", "--keep-deps")
    later = queue.project.build("--from-commit", queue.easyconfigs.commit(queue.files("later", **shows)))

    assert result.verdicts == {1: "success", 2: "success"}, result
    seen = [path.read_text() for n in "12" for path in queue.folder.glob(f"{n}/trees/*/software/*/*/saw")]
    assert [*seen, later.installed("later", "saw")] == ["changed\n", "base 1.0\n", "base 1.0\n"]
    assert (queue.builds(2)["base-1.0.eb"], later.statuses["base-1.0.eb"]) == ("built", "cached")
    assert not any(build.get("ccache") for build in queue.report(1)["builds"])


def test_with_slurm_the_jobs_post_and_no_script_or_container_has_the_token(
    cluster_project, server, start_slurm
):
    cluster, queue = start_slurm(cores=2), Queue(cluster_project, server)
    mount, waiting = cluster_project.gate()
    looks = f"cat /proc/*/environ | tr '\\0' '\\n' > $PREFIX/variables\n{waiting}"
    tested = queue.open(1, queue.files("slow", install=looks, **NEEDS_BASE))
    queue.open(2, queue.files("bad", build="exit 1", **NEEDS_BASE))
    for number in (3, 4):
        queue.open(number, {"e/empty/empty-1.0.eb": " " * number})
    cluster_project.write("ebrig.toml", "[slurm]\ncores = 1\nmax_jobs = 3\n")
    words = [1, 3, 4, 2, "--post", "--executor=slurm", *mount]

    submitted = queue.review(*words, "--detach")

    assert (submitted.code, set(submitted.verdicts.values())) == (0, {"unfinished"}), submitted
    scripts = [cluster.run("scontrol", "write", "batch_script", job, "-") for job in cluster.jobs()]
    assert len(scripts) >= 2 and not any(github.TOKEN in script for script in scripts)
    wait_until(lambda: 2 in queue.comments(), 180)  # a job has submitted its job
    queue.open(1, queue.files("slow"))
    assert list(queue.comments()) == [2]
    (cluster_project.folder / "gate/open").touch()
    wait_until(lambda: not cluster.jobs(), 120)
    [comment] = queue.comments()[1]
    assert f"{tested} of pull request 1. That pull request has moved on" in comment
    [seen] = queue.folder.glob("1/trees/*/software/slow/*/variables")
    assert "PATH=" in seen.read_text() and not queue.holds_the_token()

    collected = queue.review(2, *words[4:])

    assert (collected.code, collected.verdicts) == (1, {2: "failed"}), collected
    assert {number: len(each) for number, each in queue.comments().items()} == {1: 1, 2: 1}
    assert queue.report(3)["status"] == "error"


@pytest.mark.slow
def test_the_last_job_posts_one_comment_for_all_systems(cluster_project, server, start_slurm):
    cluster, queue = start_slurm(), Queue(cluster_project, server)
    queue.open(1, queue.files("app", build="grep -q bookworm /etc/os-release"))

    queue.review(1, "--os=debian-11", "--easybuild=4.9.4", "--post", "--executor=slurm", "--detach")
    wait_until(lambda: not cluster.jobs(), 180)

    [comment] = queue.comments()[1]
    assert (comment.count("**SUCCESS**"), comment.count("**FAILED**")) == (1, 1)
    assert sorted(matrices.statuses(queue.folder / "1").values()) == ["failed", "success"]


@pytest.mark.slow
def test_a_cancelled_job_posts_nothing_and_runs_again(cluster_project, server, start_slurm):
    cluster, queue = start_slurm(), Queue(cluster_project, server)
    mount, waiting = cluster_project.gate()
    queue.open(1, queue.files("slow", build=waiting))
    words = [1, "--post", "--executor=slurm", *mount]
    queue.review(*words, "--detach")
    log = queue.folder / f"logs/1-{ON_12}.log"
    wait_until(lambda: log.exists() and "slow-1.0.eb: build" in log.read_text(), 120)
    assert queue.review(*words, "--detach").verdicts == {1: "unfinished"} and len(cluster.jobs()) == 1

    cluster.run("scancel", *cluster.jobs())
    wait_until(lambda: not cluster.jobs(), 60)

    assert not queue.comments()
    (cluster_project.folder / "gate/open").touch()
    assert (queue.review(*words).verdicts, len(queue.comments()[1])) == ({1: "success"}, 1)


@pytest.mark.slow
def test_a_description_brings_its_easyblock(queue):
    easyblocks = github.Repository(queue.project.folder / ".mirror", "easyblocks")
    easyblocks.commit({"README": ""})
    easyblocks.pull_request(54, [{"s/special.py": EASYBLOCK}])
    queue.project.easyconfig("special", easyblock="EB_special")
    files = {"s/special/special-1.0.eb": (queue.project.folder / "special-1.0.eb").read_text()}
    asks = "Requires:\r\n- [ ] https://github.com/easybuilders/easybuild-easyblocks/pull/{}"
    queue.open(1, files, asks.format(54))
    queue.open(2, files, asks.format(55))
    queue.server.faults += [(200, {}), (429, {"Retry-After": 600})]  # for the token, and for a description

    unread = queue.review(1, "--post")

    assert unread.verdicts == {1: "failed"} and not queue.comments(), unread
    assert "was not read" in unread.stderr and "failed without easyblock pull request 54" in unread.stderr

    result = queue.review(1, 2, "--post")

    assert (result.code, result.verdicts) == (3, {1: "success", 2: "error"}), result
    assert "easybuild-easyblocks has no pull request 55" in result.stderr
    [comment] = queue.comments()[1]
    assert "Using easyblocks from PR(s)" in comment and "easybuild-easyblocks/pull/54" in comment
    before = queue.report(1)
    queue.server.faults.append((429, {"Retry-After": 600}))
    assert (queue.review(1).verdicts, queue.report(1)) == ({1: "success"}, before)
    queue.server.openings[1] = "See also easybuild-easyblocks#54"
    assert (queue.review(1).verdicts, queue.report(1)) == ({1: "success"}, before)
    assert "it asks for other GPUs" in queue.review(1, "--gpus=all").stderr


@pytest.mark.slow
def test_a_merged_easyblock_does_not_replace_a_newer_one(queue):
    project, path = queue.project, "generic/bundle.py"
    project.plan(project.easyconfig("warm"))
    released = (project.rig.cache / "easybuild/5.4.1/easyblocks/easybuild/easyblocks" / path).read_text()
    easyblocks = github.Repository(project.folder / ".mirror", "easyblocks")
    easyblocks.commit({path: ""})
    for number, text in {54: "raise SystemExit('old')", 0: released, 55: f"{released}\nnew = True\n"}.items():
        easyblocks.git("merge", "--no-ff", *easyblocks.pull_request(number, [{path: text}]))
    for number, needed in {1: 54, 2: 55}.items():
        name = project.easyconfig(f"bundle{number}")
        files = {f"b/bundle{number}/{name}": (project.folder / name).read_text()}
        queue.open(number, files, f"Requires easybuild-easyblocks#{needed}")

    result = queue.review(1, 2)

    assert result.verdicts == {1: "success", 2: "success"}, result
    assert [queue.report(number)["easybuild"]["easyblock_prs"] for number in (1, 2)] == [[], [55]]


@pytest.mark.slow
def test_a_queued_job_builds_what_was_there_at_the_start(cluster_project, server, start_slurm):
    cluster, queue = start_slurm(), Queue(cluster_project, server)
    queue.open(1, queue.files("app", install="cp $EBROOTBASE/done $PREFIX/saw", **NEEDS_BASE))
    cluster_project.write("ebrig.toml", '[slurm]\noptions = ["--hold"]\n')
    words = [1, "--executor=slurm"]
    queue.review(*words, "--detach")
    queue.easyconfigs.commit(queue.files("base", build="exit 1"))
    queue.open(1, queue.files("app", build="exit 1"))

    assert "has changed since" in queue.review(*words, "--detach").stderr
    cluster.run("scontrol", "release", *cluster.jobs())
    wait_until(lambda: not cluster.jobs(), 120)

    assert queue.builds(1) == {"base-1.0.eb": "built", "app-1.0.eb": "built"}


@pytest.mark.slow
def test_a_matrix_is_one_comment_that_reads_back_and_a_failed_post_loses_nothing(queue):
    queue.easyconfigs.commit(queue.files("app"))
    on_12_only = {"prebuildopts": "grep -q bookworm /etc/os-release || cc -c a.c && ", "files": {"a.c": "no"}}
    queue.open(1, queue.files("app", **on_12_only))
    easybuild = ["--easybuild=4.9.4", "--baseline"]
    assert queue.review(1, *easybuild).verdicts == {1: "success"}
    on_12 = queue.report(1)
    queue.server.writes_left = 2
    words = [1, "--os=debian-11", "--post", *easybuild]

    limited = queue.review(*words)

    assert sorted(matrices.statuses(queue.folder / "1").values()) == ["failed", "success"], limited
    assert queue.report("1/debian-12-x86_64-eb4.9.4") == on_12
    assert "rate limit" in limited.stderr and not queue.comments()
    assert [each["baseline"] for each in limited.rows[1]["systems"]] == [[], ["passes"]]

    queue.server.writes_left = 100
    again = queue.review(*words)
    by_hand = queue.project.ebrig("report", "post", "review/1")

    assert "runs again" not in again.stderr and by_hand.stdout.strip() == again.rows[1]["comment"]
    assert (len(queue.comments()[1]), len(queue.server.gists)) == (1, 3)
    fewer = queue.review(1, "--post", *easybuild)
    assert (fewer.verdicts, fewer.rows[1]["comment"]) == ({1: "success"}, again.rows[1]["comment"])
    assert "started" not in queue.review(*words).stderr and len(queue.comments()[1]) == 1
    theirs = queue.project.ebrig("report", "parse", again.rows[1]["comment"]).json
    assert [(each["status"], each["system"]["os_version"]) for each in theirs] == [
        ("failed", "11"),
        ("success", "12"),
    ]
    reproduced = queue.project.reproduce(again.rows[1]["comment"], "--pick=1", system=None)
    assert reproduced.json["verdict"] == "same-failure", reproduced


@pytest.mark.slow
def test_a_days_merges_rebuild_no_toolchain_and_no_finished_pull_request(queue):
    project = queue.project
    project.plan(project.easyconfig("warm"))
    repositories = {}
    for part in ("framework", "easyblocks"):
        repositories[part] = repository = github.Repository(project.folder / ".mirror", part)
        shutil.copytree(
            project.rig.cache / f"easybuild/5.4.1/{part}/easybuild", repository.folder / "easybuild"
        )
        repository.commit({})
    queue.open(1, queue.files("one", **NEEDS_BASE))
    words = ["--easybuild=develop", "--keep-deps"]
    assert queue.review(1, *words).verdicts == {1: "success"}
    before = queue.report(1)
    for repository in repositories.values():
        repository.commit({"merged.py": "today = True\n"}, "2024-01-02")
    queue.easyconfigs.commit(queue.files("unrelated"), "2024-01-02")
    queue.open(2, queue.files("two", **NEEDS_BASE))

    result = queue.review(1, 2, *words)

    assert result.verdicts == {1: "success", 2: "success"} and queue.report(1) == before, result
    base = queue.report(2)["builds"][0]
    assert (base["status"], base["differs"]) == ("cached", ["easybuild"])
    assert queue.report(2)["easybuild"]["commits"] != before["easybuild"]["commits"]


@pytest.mark.slow
def test_neither_an_outage_nor_an_interrupt_costs_a_verdict(queue):
    project = queue.project
    mount, waiting = project.gate()
    queue.open(1, queue.files("quick"))
    queue.open(2, queue.files("slow", build=waiting))
    assert queue.review(1, *mount).verdicts == {1: "success"}
    words = [1, 2, "--post", *mount]
    with project.rig.start(project.rig.program, *queue.command(*words), cwd=project.folder) as process:
        wait_until(queue.comments, 120)
        process.send_signal(signal.SIGINT)
        stopped = json.loads(process.communicate(timeout=60)[0])["pull_requests"]
    before = queue.report(1)
    assert (process.returncode, [each["status"] for each in stopped]) == (130, ["success", "interrupted"])

    no_git = queue.review(1, *mount, env={"EBRIG_GIT_MIRROR": "/absent"})
    no_engine = queue.review(1, *mount, "--engine=docker", env={"DOCKER_HOST": "unix:///absent"})
    (project.folder / "gate/open").touch()
    result = queue.review(*words)

    assert [(each.code, each.verdicts) for each in (no_git, no_engine)] == [(3, {1: "error"})] * 2
    assert (result.code, queue.report(1)) == (0, before), result
    assert {number: len(each) for number, each in queue.comments().items()} == {1: 1, 2: 1}
