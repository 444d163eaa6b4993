"""A lock as someone else's data."""

import json
from pathlib import Path

import pytest

from ebrig.core.errors import UsageError
from ebrig.core.lock import Lock, LockedFile
from ebrig.core.progress import Progress
from ebrig.core.request import Options
from ebrig.reproduce import locked, replay
from ebrig.reproduce.reading import ReportReader

APP = "easyconfigs/app/app-1.0.eb"


def lock(**changes):
    document = {
        "lock_version": 1,
        "system": {"os": "debian-12", "arch": "x86_64"},
        "easybuild": {"version": "5.4.1", "sha256": "0"},
        "settings": {"prefix": "/apps"},
        "image": {"made_from": "catalogue", "base": "debian:12"},
        "builds": [build("app")],
        "files": {APP: {"lines": ["name = 'app'", ""]}},
    }
    return Lock.decode(json.dumps(document | changes), "lock.json")


def build(name, **more):
    file = f"easyconfigs/{name}/{name}-1.0.eb"
    return {"easyconfig": f"{name}-1.0.eb", "module": f"{name}/1.0", "requested": True, "file": file} | more


@pytest.mark.parametrize("content", [b"", b"a\r\nb", b"a\n\n", "caf\xe9\u2028".encode(), b"caf\xe9\0"])
def test_a_file_comes_back_to_the_byte(content):
    stored = lock().replace(files={APP: LockedFile.of(content)}).encode()

    assert Lock.decode(stored, "lock.json").files[APP].content == content


@pytest.mark.parametrize("comment", ["%s", "```json\n%s```", "My lock:\r\n\r\n~~~\r\n%s~~~\r\nThanks"])
def test_a_lock_can_be_pasted_into_a_comment(tmp_path, comment):
    theirs = lock(files={APP: {"lines": ["description = '''", "```", "'''"]}})
    (saved := tmp_path / "comment.txt").write_text(comment % theirs.encode())

    assert ReportReader(Options(offline=True), Progress()).read(str(saved)).lock == theirs


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"lock_version": 2}, "reads up to 1"),
        ({"files": {"../outside": {"lines": []}}}, "stays inside"),
        ({"files": {"/outside": {"lines": []}}}, "stays inside"),
        ({"files": {APP: {"base64": "not base64"}}}, "damaged"),
        ({"files": {"a": {"lines": []}, "a/b": {"lines": []}}}, "both a file and a folder"),
        ({"builds": [build("app", file="s.yml")], "files": {"s.yml": {"lines": []}}}, "lacks the text"),
        ({"builds": [build("app", file="/etc/passwd")]}, "lacks the text of app-1.0.eb"),
    ],
)
def test_a_lock_that_cannot_be_right_is_refused(tmp_path, changes, said):
    with pytest.raises(UsageError, match=said):
        replay.of_lock(lock(**changes), Options(cache_dir=tmp_path))


def test_it_names_no_file_and_no_variable_of_this_host_and_accepts_no_licence(tmp_path):
    (hooks := tmp_path / "hooks.py").touch()
    arguments = [f"--hooks={hooks}", "--configfiles=../../../hooks.py", "--from-pr=1", "--rpath"]
    arguments.append("--accept-eula-for=.*")
    theirs = lock(
        builds=[build("app", arguments=arguments)],
        settings={
            "prefix": "/apps",
            "env": ["HOME", "A=b", "EASYBUILD_ACCEPT_EULA_FOR=CUDA", f"EASYBUILD_MODULES_HEADER={hooks}"],
            "stack": ["/stack"],
        },
        mounts={"/data": {"digest": "0", "writable": True}},
    )
    options = Options(cache_dir=tmp_path / "cache")

    replayed = replay.of_lock(theirs, options)

    assert (replayed.eb_args, replayed.settings["env"]) == (["--rpath"], ["A=b"])
    assert replayed.settings.keys().isdisjoint(["mount", "stack"])
    [needed] = locked.findings(theirs, options, None)
    assert needed.advice.endswith("--mount DIR:/data:rw --stack /stack --env HOME")


def test_the_lock_of_a_part_has_nothing_of_the_rest():
    builds = [build("app", dependencies=["base/1.0"]), build("base"), build("private")]
    whole = lock(builds=builds, files={each["file"]: {"lines": []} for each in builds})

    part = whole.narrowed_to({"app/1.0"})

    assert [(each.module, each.requested) for each in part.builds] == [("app/1.0", True), ("base/1.0", False)]
    assert "private" not in part.encode()


def test_a_lock_of_format_1_opens_whole(tmp_path):
    text = (Path(__file__).parents[2] / "fixtures/lock-1.json").read_text()
    stored = Lock.decode(text, "lock-1.json")

    [easyconfig] = replay.of_lock(stored, Options(cache_dir=tmp_path)).easyconfigs

    assert stored.encode() == text
    assert "dependencies = [('libgreet', '1.0')]" in Path(easyconfig).read_text()
    assert locked.as_report(stored).status == "success"


def test_the_configuration_file_of_an_earlier_release_is_carried_over_without_files_of_this_host(tmp_path):
    (hooks := tmp_path / "hooks.py").touch()
    own = build("app", arguments=["--configfiles=options/site.cfg"])
    lines = ["[config]\n", f"hooks = {hooks}\n", "umask = 002\n"]
    theirs = lock(builds=[own], files={own["file"]: {"lines": []}, "options/site.cfg": {"lines": lines}})

    replayed = replay.of_lock(theirs, Options(cache_dir=tmp_path / "cache"))

    assert (replayed.eb_args, replayed.left_out) == (["--umask=002"], ["--hooks"])
