import json
import shutil
import time
from types import SimpleNamespace

import pytest

from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.core.errors import UsageError
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.report import Build, Change
from ebrig.core.request import Options
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import changes
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.git import Repository
from ebrig.reports import stored
from ebrig.reports.parsing import parse
from tests.quick.reports.test_views import report
from tests.support import github, posts


@pytest.fixture
def server(monkeypatch):
    with github.serving() as server:
        monkeypatch.setenv("EBRIG_GITHUB_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", github.TOKEN)
        server.pull = f"{server.url}/easybuilders/easybuild-easyconfigs/pull/7"
        yield server


def parsed(printed):
    assert printed.code == 0, printed
    return json.loads(printed.out)


def test_a_pull_request_is_read_across_its_pages(ebrig, server):
    for number in range(230):
        server.add_comment(7, posts.comment(passed=number > 200) if number % 110 == 0 else "Thanks!")
    server.add_comment(7, "> " + posts.comment().replace("\n", "\n> ") + "\nWhy?")

    reports = parsed(ebrig("report", "parse", server.pull))

    assert [each["status"] for each in reports] == ["failed", "failed", "success"]
    assert reports[0]["posted"]["pull_requests"] == [7]
    assert reports[0]["posted"]["date"] == "2024-03-01T18:00:00Z"


def test_an_issue_that_opens_with_system_information_names_no_pull_request(ebrig, server):
    server.add_comment(9, "Which toolchain?")
    server.openings[9] = "System information (n):\n* OS:\n  -> name: Ubuntu\n  -> version: 22.04\n"

    [report] = parsed(ebrig("report", "parse", f"{server.url}/easybuilders/easybuild-easyconfigs/issues/9"))

    assert (report["system"]["os_version"], report["posted"]["pull_requests"]) == ("22.04", [])


def test_the_api_may_be_on_a_host_of_its_own(ebrig, server):
    with github.serving() as api:
        api.add_comment(7, posts.comment())
        assert len(parsed(ebrig("report", "parse", server.pull, "--github-api-url", api.url))) == 1

    assert (server.requests, api.requests[0][2]) == ([], f"Bearer {github.TOKEN}")


def test_a_comment_is_followed_to_its_full_report_and_its_log(ebrig, server):
    log = server.add_gist("gcc -c a.c\n" * 500 + "a.c:3:1: error: unknown type name 'x'\n")
    full = server.add_gist(posts.full_report(log=log))
    server.add_comment(7, posts.comment(passed=True))
    address = server.add_comment(7, posts.comment(link=full))["html_url"]

    [theirs] = parsed(ebrig("report", "parse", address))

    assert (theirs["easybuild"]["version"], theirs["builds"][0]["easyconfig"]) == ("4.9.4", "app-1.0.eb")
    assert (theirs["system"]["microarch"], theirs["findings"][0]["kind"]) == ("zen2", "compile-error")
    assert parsed(ebrig("report", "parse", full))[0]["builds"][0]["easyconfig"] == "app-1.0.eb"


def test_a_link_to_another_host_is_looked_up_by_its_id_and_never_opened(ebrig, here, server):
    gist = server.add_gist(posts.full_report()).rpartition("/")[2]
    with github.serving() as mirror:
        (here / "pasted").write_text(posts.comment(link=f"{mirror.url}/someone/{gist}"))
        [theirs] = parsed(ebrig("report", "parse", "pasted", "--follow"))
        elsewhere = ebrig("report", "parse", f"{mirror.url}/easybuilders/easybuild-easyconfigs/pull/7")

    assert theirs["easybuild"]["version"] == "4.9.4"
    assert (elsewhere.code, mirror.requests) == (2, [])


def test_the_token_does_not_follow_an_answer_to_another_host(ebrig, server):
    server.add_comment(7, posts.comment())
    with github.serving() as other:
        server.faults.append((302, {"Location": f"{other.url}/anything"}))
        printed = ebrig("report", "parse", server.pull)

    assert (printed.code, other.requests) == (3, [])
    assert "does not follow" in printed.err


@pytest.mark.parametrize("fault", [(403, {"Retry-After": 1}), (502, {})])
def test_a_short_fault_is_waited_out(ebrig, server, fault):
    server.add_comment(7, posts.comment())
    server.faults.append(fault)

    assert len(parsed(ebrig("report", "parse", server.pull))) == 1


def test_what_github_refuses_is_named(ebrig, server, monkeypatch):
    absent = ebrig("report", "parse", server.pull)
    server.faults.append((403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1770}))
    limited = ebrig("report", "parse", server.pull)
    monkeypatch.setenv("GITHUB_TOKEN", "expired")
    refused = ebrig("report", "parse", server.pull)

    assert (absent.code, limited.code, refused.code) == (2, 3, 2)
    assert "no pull request 7" in absent.err
    assert "Wait 30 min" in limited.err
    assert "does not accept the token" in refused.err


@pytest.fixture
def run(here):
    ours = report()
    ours.status, ours.builds = "failed", [Build(easyconfig="a-1.eb", status="failed", log="logs/a-1.log")]
    ours.changes = [Change(repository="easyconfigs", pull_request=7, commit="a" * 40, base=None)]
    (here / "run/logs").mkdir(parents=True)
    (here / "run/logs/a-1.log").write_text("a.c:1:1: error: it broke\n")
    stored.save(ours, here / "run")
    return here / "run"


def test_a_posted_run_reads_back_with_its_cause(ebrig, server, run):
    server.threads[7] = []
    assert "**FAILED**" in ebrig("report", "post", run, "--dry-run").out
    assert server.requests == []

    [address] = parsed(ebrig("report", "post", run, "--json"))["comments"]

    assert parse(server.threads[7][0]["body"])[0].posted.author == "token-holder"
    [theirs] = parsed(ebrig("report", "parse", address))
    assert "a.c:1:1: error: it broke" in theirs["findings"][0]["evidence"]
    assert not any(github.TOKEN in text for text in server.gists.values())


def test_posting_leaves_no_gist_without_a_token_or_a_pull_request(ebrig, server, run, monkeypatch):
    assert "no pull request 7" in ebrig("report", "post", run).err
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "needs a GitHub token" in ebrig("report", "post", run).err
    assert server.gists == {}


@pytest.fixture
def origin(here):
    origin = github.Repository(here / "mirror", "easyconfigs")
    origin.base = origin.commit({"a/a/a-1.eb": "old", "b/b/b-1.eb": "b"})
    origin.heads = origin.pull_request(
        7, ({"a/a/a-1.eb": "new", "b/b/b-1.eb": None}, "2024-02-01"), ({"a/a/a.patch": "fix"}, "2024-04-01")
    )
    origin.commit({"c/c/c-1.eb": "unrelated"}, "2024-05-01")
    return origin


def fetched(origin, spec):
    options = Options(git_mirror=str(origin.folder.parent))
    return changes.pull_request(Repository("easyconfigs", options, Watch(len, int)), "easyconfigs", spec)[0]


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_pull_request_is_what_it_changed_since_its_base(origin, is_merged):
    if is_merged:
        origin.git("merge", "--no-ff", "--message=Merge", origin.heads[1], date="2024-06-01T12:00:00Z")

    change = fetched(origin, "7")

    assert (change.commit, change.base) == (origin.heads[1], origin.base)
    assert (change.files, change.removed) == (["a/a/a-1.eb", "a/a/a.patch"], ["b/b/b-1.eb"])


def test_a_pull_request_is_taken_as_it_was_on_a_day_or_at_a_commit(origin):
    for pin in ("2024-03-01", origin.heads[0]):
        change = fetched(origin, f"7@{pin}")
        assert (change.commit, change.files, change.has_later_commits) == (
            origin.heads[0],
            ["a/a/a-1.eb"],
            True,
        )


def test_a_pull_request_that_does_not_exist(origin):
    with pytest.raises(UsageError, match="has no pull request 8"):
        fetched(origin, "8")


def with_trial_merge(origin, head):
    """As GitHub keeps one for an open pull request."""
    origin.git("checkout", "--detach")
    origin.git("merge", "--no-ff", "--message=Trial", head, date="2024-05-02T12:00:00Z")
    origin.git("update-ref", "refs/pull/7/merge", "HEAD")
    origin.git("checkout", "develop")
    return origin.git("rev-parse", "refs/pull/7/merge")


@pytest.mark.parametrize("is_current", [True, False])
def test_a_pull_request_is_laid_where_its_trial_merge_is_unless_that_is_stale(origin, is_current):
    parent = origin.git("rev-parse", "develop")
    trial = with_trial_merge(origin, origin.heads[is_current])
    newest = origin.commit({"d/d/d-1.eb": "later"}, "2024-06-01")
    repository = Repository("easyconfigs", Options(git_mirror=str(origin.folder.parent)), Watch(len, int))

    change, target = changes.pull_request(repository, "easyconfigs", "7")

    assert (change.merge, target) == ((trial, parent) if is_current else (None, newest))


def test_of_the_target_branch_only_the_folders_that_easybuild_ships_otherwise_are_written(origin, here):
    shipped = {
        f"{name[0]}/{name[0]}/{name}": "x" for name in ("c-1.eb", "d-1.eb", "d.patch", "e-1.eb", "e-2.eb")
    }
    origin.commit(shipped)
    release = SimpleNamespace(easyconfigs=here / "shipped")
    shutil.copytree(origin.folder / "easybuild/easyconfigs", release.easyconfigs)
    origin.commit({"d/d/d.patch": "y", "f/f/f-1.eb": "new"})
    origin.pull_request(7, [{"e/e/e-2.eb": None, "g/g/g-1.eb": "mine"}])

    def written(place):
        options, watch = Options(git_mirror=str(here / "mirror")), Watch(print, lambda: None)
        checkouts = Checkouts(options, RunDirectory(place), lambda: place, Progress(), watch, lambda: release)
        tree = checkouts.of([Argument("--from-pr", "7")]).tree
        return {path.name: path.read_text() for path in tree.glob("*/*/*")}

    expected = {"d-1.eb": "x", "d.patch": "y", "e-1.eb": "x", "f-1.eb": "new", "g-1.eb": "mine"}
    assert written(here / "first") == expected
    (release.easyconfigs / "c/c/c-1.eb").write_text("z")  # as in a checkout that someone edits
    assert written(here / "second") == expected | {"c-1.eb": "x"}
