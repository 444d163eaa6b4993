import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.support import matrices

SYSTEMS = ["debian-11", "debian-12", "debian-13"]
HOSTILE = '</pre><script>alert(1)</script> | "x" [a](http://a) ``` \x1b[31m\x00 & @all'


@pytest.fixture
def collect(ebrig, here):
    def run(*arguments):
        axes = [*(f"--os={system}" for system in SYSTEMS), "--arch=x86_64", "--easybuild=4.9.4"]
        return ebrig("matrix", "a.eb", *axes, "--collect", "--out=out", *arguments)

    run.folders = [here / "out" / f"{system}-x86_64-eb4.9.4" for system in SYSTEMS]
    return run


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("statuses", "code", "status"),
    [
        (["success", "partial", "success"], 0, "partial"),
        (["success", "success", "failed"], 0, "success"),
        (["failed", "error", None], 1, "failed"),
        (["success", "success", "error"], 3, "error"),
        (["success", "success", "interrupted"], 3, "error"),
        (["success", "success", None], 3, "error"),
        (["success", "success", "damaged"], 3, "error"),
    ],
)
def test_allow_failure_excuses_only_a_failure(collect, here, statuses, code, status):
    (here / "ebrig.toml").write_text('[matrix]\nallow_failure = [{ os = "debian-13" }]\nos = ["debian-13"]\n')
    for folder, each in zip(collect.folders, statuses, strict=True):
        if each == "damaged":
            folder.mkdir()
            (folder / "report.json").write_text('{"schema_version": 1, "sta')
        elif each:
            matrices.write_report(folder, {"a.eb": "failed" if each == "failed" else "built"}, status=each)

    assert (collect().code, matrices.merged(here / "out")["status"]) == (code, status)
    root = ElementTree.parse(here / "out/junit.xml").getroot()
    assert int(root.get("errors")) == sum(each not in ("success", "partial", "failed") for each in statuses)


def test_each_easyconfig_has_its_own_differences_and_junit_names_are_unique(ebrig, here):
    assert ebrig("matrix", *matrices.write_wide_matrix(here)).code == 1

    contrasts = matrices.merged(here / "out")["contrasts"]
    assert [[each["aspect"] for each in contrast["separating"]] for contrast in contrasts] == [
        ["os", "glibc"],
        ["arch"],
    ]
    cases = [
        (c.get("classname"), c.get("name"))
        for c in ElementTree.parse(here / "out/junit.xml").iter("testcase")
    ]
    assert len(set(cases)) == len(cases) == 30 * 12 + 1


def test_the_nearest_pair_is_compared_if_no_one_difference_separates(collect, here):
    for folder, glibc, python in zip(collect.folders, "112", "122", strict=True):
        status = "failed" if (glibc, python) == ("1", "2") else "built"
        matrices.write_report(folder, {"a.eb": status}, system={"glibc": glibc, "python": python})

    collect()

    [contrast] = matrices.merged(here / "out")["contrasts"]
    assert contrast["nearest"] == [collect.folders[1].name, collect.folders[0].name]
    assert [each["aspect"] for each in contrast["separating"]] == ["python"]


def test_a_builds_text_stays_text(collect, ebrig, here):
    build = {
        "status": "failed",
        "failed_step": HOSTILE,
        "log": "javascript:alert(1)",
        "started": "2026-03-01T10:00:00",
    }
    finding = {
        "kind": HOSTILE,
        "message": HOSTILE,
        "evidence": [HOSTILE],
        "advice": HOSTILE,
        "easyconfig": HOSTILE,
    }
    matrices.write_report(collect.folders[0], {HOSTILE: build}, [finding], system={"glibc": HOSTILE})
    matrices.write_report(collect.folders[1], {HOSTILE: "built"}, system={"glibc": "2.36"})

    assert "\x1b" not in collect().out

    markdown = MarkdownIt().enable("table").render((here / "out/matrix.md").read_text())
    of_the_run = ebrig("report", "show", collect.folders[0], "--format=html").out
    for page in map(Page, [markdown, of_the_run, (here / "out/matrix.html").read_text()]):
        assert not page.tags & {"script", "link", "img"}
        assert all(address.startswith(("#", "./")) for address in page.addresses)
        assert '<script>alert(1)</script> | "x"' in page.text and "\x1b" not in page.text
    assert "<script>" in ElementTree.parse(here / "out/junit.xml").find(".//failure").text


def test_the_markdown_of_a_large_matrix_fits_in_a_comment(ebrig, here):
    for number in range(300):
        finding = {
            "kind": "k",
            "message": f"{number} " * 200,
            "evidence": ["e" * 999] * 40,
            "easyconfig": "a.eb",
        }
        matrices.write_report(here / f"out/debian-12-x86_64-eb5.{number}", {"a.eb": "failed"}, [finding])
    releases = [f"--easybuild=5.{number}" for number in range(300)]

    printed = ebrig(
        "matrix", "a.eb", "--os=debian-12", "--arch=x86_64", *releases, "--collect", "--out=out", "--json"
    )

    text = (here / "out/matrix.md").read_text()
    assert json.loads(printed.out)["counts"] == {"failed": 300}
    assert len(text) < 65_536 and "300 failed" in text and "more cells are in matrix.html" in text
