import subprocess

import pytest

from ebrig.builds.shell import patches
from ebrig.builds.source_edits import SourceEdits
from ebrig.core.errors import UsageError
from ebrig.core.plan import PlannedNode

NODE = PlannedNode(id="app", path="app.eb", module="app/1", install_dir="software/app/1")
BEFORE = {
    "main.c": b"a\nb\n",
    "no end": b"a",
    "dos.txt": b"a\r\n\xe9\r\n",
    "gone.c": b"a\n",
    "same.c": b"a\n",
}
AFTER = BEFORE | {
    "main.c": b'#include "new.h"\na\n',
    "no end": b"b",
    "dos.txt": b"b\r\n\xe9\r\n",
    "new.h": b"n\n",
}
del AFTER["gone.c"]


def fill(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        path.unlink()
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.fixture
def edits(here):
    fill(here / "work/app/build/app-1", BEFORE | {"config.h": b"made by the build\n"})
    fill(here / "tree/software/app/1", {"program": b"1"})
    (here / "work/app/source-files").write_text("\0".join(["/ebrig/work/build/app-1", *BEFORE, "", ""]))
    found = SourceEdits(here / "work/app", here / "tree", NODE, "/opt/easybuild")
    found.remember_unedited()
    return found


def test_the_patch_has_the_edits_and_nothing_that_make_wrote(here, edits):
    fill(here / "work/app/build/app-1", AFTER | {"config.h": b"made again\n", "main.d": b"main.o: main.c\n"})
    fill(here / "fresh", BEFORE)

    said = patches.write(edits.edits(), here / "fix.patch", NODE)

    subprocess.run(["patch", "-p1", "-i", here / "fix.patch"], cwd=here / "fresh", check=True)
    assert {path.name: path.read_bytes() for path in (here / "fresh").iterdir()} == AFTER
    assert said[-1].endswith("left out: main.d.")


def test_a_patch_replaces_only_an_earlier_one_of_its_kind(here, edits):
    (here / "work/app/build/app-1/main.c").write_text("edited\n")
    for _ in range(2):
        patches.write(edits.edits(), here / "fix.patch", NODE)
    (here / "fix.patch").write_text("Someone's work\n")

    with pytest.raises(UsageError, match="exists already"):
        patches.write(edits.edits(), here / "fix.patch", NODE)


@pytest.mark.parametrize(
    ("written", "change"),
    [
        ("work/app/build/app-1/main.d", None),
        ("work/app/build/app-1/main.c", "main.c"),
        ("tree/software/app/1/program", "program"),
    ],
)
def test_a_resumed_build_learns_of_what_a_shell_changed(here, edits, written, change):
    (here / written).write_text("changed\n")

    assert edits.first_change() == change
