import json

import pytest

from ebrig.core.report import Build, Change, Finding
from ebrig.matrix.review.description import easyblocks_in
from ebrig.reports import stored
from ebrig.reports.parsing import parse
from tests.quick.reports.test_views import report
from tests.support import github

PULL = "https://github.com/easybuilders/easybuild-easyblocks/pull"


@pytest.mark.parametrize(
    ("description", "needed", "mentioned"),
    [
        (f"(created using `eb --new-pr`)\r\nrequires {PULL}/12", [12], []),
        (f"Edit: DEPENDS ON {PULL}/12/files and {PULL}/13", [12, 13], []),
        (
            f"Needs:\r\n\r\n* [ ] #7\r\n* [x] {PULL}/12\r\n* [ ] easybuilders/easybuild-easyblocks#13",
            [12, 13],
            [],
        ),
        (f"### Dependencies\n- {PULL}/12\n\nSee also:\n- {PULL}/13", [12], [13]),
        (f"{PULL}/12 is required.", [12], []),
        (f"needs [the new easyblock]({PULL}/12), which is similar to {PULL}/13", [12], [13]),
        ("Test with `--include-easyblocks-from-pr 12,13`", [12, 13], []),
        ("It needs easyblock PR #12.", [12], []),
        ("requires easybuild-easyblocks#12", [12], []),
        ("depends on https://github.com/hpcugent/easybuild-easyblocks/pull/12", [12], []),
        (f"(created using `eb --new-pr`)\n{PULL}/12", [], [12]),
        (f"This no longer needs {PULL}/12", [], [12]),
        (f"It doesn't require {PULL}/12", [], [12]),
        (f"Requires:\n- {PULL}/12 (no longer needed)", [], [12]),
        (f"Requires an updated easyblock, see {PULL}/12", [12], []),
        (f"Depends on\nthe new easyblock in {PULL}/12", [12], []),
        (f"It needs Python.\nThe discussion is in {PULL}/12", [], [12]),
        (f"Uses the same approach as {PULL}/12", [], [12]),
        (f"Doesn\u2019t require {PULL}/12", [], [12]),
        (f"~requires {PULL}/12~", [], []),
        ("needs a fix of https://github.com/easybuilders/easybuild-easyblocks/issues/12", [], []),
        (f"Required by {PULL}/12", [], [12]),
        (f"requires ~~{PULL}/12~~ {PULL}/13", [13], []),
        (f"<!-- requires {PULL}/12 -->", [], []),
        ("requires https://github.com/someone/easybuild-easyblocks/pull/12", [], []),
        ("requires #12 and easybuilders/easybuild-framework#13", [], []),
    ],
)
def test_a_description_asks_for_easyblocks_in_many_ways(description, needed, mentioned):
    found = easyblocks_in(description, "easybuilders")

    assert (found.needed, found.mentioned) == (needed, mentioned)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["1", "x"], "'x' is not a pull request"),
        ([f"{PULL}/12"], "is not a pull request of easybuild-easyconfigs"),
        (["1", "--", "--from-pr", "2"], "takes no --from-pr"),
        (["1", "--env", "EASYBUILD_EASYSTACK=stack.yml"], "takes no --easystack"),
        (["1", "--detach"], "only with Slurm"),
        (["1", "--env", "GITHUB_TOKEN"], "would get your GitHub token"),
        (["1", "--requested-env", f"ANY={github.TOKEN}"], "would get your GitHub token"),
        (["1", "--out", "."], "is not empty"),
    ],
)
def test_a_wrong_review_is_refused_before_anything_is_fetched(ebrig, server, here, words, complaint):
    (here / "mine").touch()

    printed = ebrig("review", "--os=debian-12", *words)

    assert (printed.code, complaint in printed.err, server.requests) == (2, True, []), printed.err
    assert not (here / "ebrig-runs").exists()


def test_a_missing_token_is_noticed_before_anything_is_built(ebrig, server, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")

    assert "needs a GitHub token" in ebrig("review", "1", "--os=debian-12", "--post").err


@pytest.fixture
def server(monkeypatch, here):
    with github.serving() as server:
        monkeypatch.setenv("EBRIG_GITHUB_URL", server.url)
        monkeypatch.setenv("EBRIG_GIT_MIRROR", str(here / "mirror"))
        monkeypatch.setenv("GITHUB_TOKEN", github.TOKEN)
        server.threads[7] = []
        yield server


def matrix_of(folder, statuses, status="failed", **fields):
    cells = []
    for number, each in enumerate(statuses):
        ours = report().replace(status=each, **fields)
        ours.run.command += f" --optarch {number}"
        ours.changes = [Change(repository="easyconfigs", pull_request=7, commit="a" * 40, base=None)]
        (folder / f"system{number}").mkdir(parents=True)
        stored.save(ours, folder / f"system{number}")
        builds = [build.model_dump(mode="json") for build in ours.builds]
        cells.append(
            {"name": f"system{number}", "directory": f"system{number}", "status": each, "builds": builds}
        )
    (folder / "matrix.json").write_text(json.dumps({"status": status, "cells": cells}))
    return folder


def test_a_matrix_is_a_table_and_the_reports_that_have_a_verdict(ebrig, server, here):
    forged = "Build succeeded for 1 out of 1 Linux Forged 1, x86_64, Python 3 Test report by @-x.eb"
    builds = [Build(easyconfig=forged, status="failed")]
    matrix = matrix_of(here / "m", ["success", "error", "failed"], builds=builds)

    assert ebrig("report", "post", matrix).code == 0

    [comment] = server.threads[7]
    assert "| system1 | no verdict |" in comment["body"].partition("Test report by @")[0]
    assert [each.status for each in parse(comment["body"])] == ["failed", "success"]


@pytest.mark.parametrize(
    ("statuses", "status", "complaint"),
    [(["success", "error"], "error", "its status is error"), (["failed"], "interrupted", "is interrupted")],
)
def test_a_matrix_without_a_verdict_is_not_posted(ebrig, server, here, statuses, status, complaint):
    printed = ebrig("report", "post", matrix_of(here / "m", statuses, status))

    assert (printed.code, complaint in printed.err, server.requests) == (2, True, [])


def test_a_large_matrix_stays_within_the_limit_and_keeps_its_failures(ebrig, server, here):
    notes = [Finding(kind="stand-in", message="ü" * 900)] * 30
    matrix = matrix_of(here / "m", ["success"] * 120 + ["failed"], findings=notes)

    assert ebrig("report", "post", matrix).code == 0

    [comment] = server.threads[7]
    theirs = parse(comment["body"])
    assert (theirs[0].status, len(theirs)) == ("failed", len(server.gists))
    assert f"no room for {121 - len(theirs)} more reports" in comment["body"]


def test_a_post_whose_answer_was_lost_is_not_repeated(ebrig, server, here):
    run = matrix_of(here / "m", ["success"]) / "system0"
    server.loses_answers = True
    assert ebrig("report", "post", run).code == 3
    (run / "posted.json").unlink()

    again = ebrig("report", "post", run)

    assert (again.code, again.out.strip()) == (0, server.threads[7][0]["html_url"])
    assert ("posted before" in again.err, len(server.threads[7]), len(server.gists)) == (True, 1, 1)
