import io
import os
import tarfile

import pytest
import zstandard

from ebrig.cache.remote import archive


def nothing():
    pass


def test_a_tree_arrives_with_its_modes_times_links_and_holes(here):
    tree, arrived = here / "entry/tree", here / "arrived"
    (tree / "closed").mkdir(parents=True)
    odd = os.fsdecode(b"\xff" + b"long " * 40)
    for name, mode in {"program": 0o6775, "closed/private": 0o400, odd: 0o644}.items():
        (tree / name).write_bytes(os.fsencode(name))
        (tree / name).chmod(mode)
        os.utime(tree / name, (1e9, 1e9))
    with (tree / "sparse").open("wb") as file:
        file.truncate(30 << 20)
    os.link(tree / "program", tree / "twin")
    (tree / "outside").symlink_to("/etc")
    (tree / "closed").chmod(0o500)
    arrived.mkdir()

    archive.unpack(archive.pack(tree.parent, ["tree"], here / "packed", nothing).path, arrived, nothing)

    new = arrived / "tree"
    modes = {name: (new / name).stat().st_mode & 0o7777 for name in ("program", "closed", "closed/private")}
    assert modes == {"program": 0o755, "closed": 0o500, "closed/private": 0o400}
    assert ((new / odd).read_bytes(), (new / odd).stat().st_mtime) == (os.fsencode(odd), 1e9)
    assert (new / "twin").samefile(new / "program")
    assert os.readlink(new / "outside") == "/etc"
    assert (new / "sparse").stat().st_size == 30 << 20 > (new / "sparse").stat().st_blocks * 512 * 10
    with zstandard.open(here / "packed") as stream, tarfile.open(fileobj=stream, mode="r|") as reference:
        assert len(reference.getnames()) == 8


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{outside}/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}"), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{outside}/escaped"), ("link", tarfile.REGTYPE, "")],
        [("a", tarfile.DIRTYPE, ""), ("a/..", tarfile.DIRTYPE, ""), ("a/../../escaped", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "../packed")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(here, members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(outside=here))
            member.type, member.linkname = kind, target.format(outside=here)
            tar.addfile(member)
    (here / "packed").write_bytes(zstandard.compress(content.getvalue()))
    (here / "folder").mkdir()

    with pytest.raises(ValueError, match=r"holds|exists"):
        archive.unpack(here / "packed", here / "folder", nothing)

    assert sorted(os.listdir(here)) == ["folder", "packed"]


def test_an_archive_that_is_cut_or_has_a_damaged_header_is_refused(here):
    (here / "entry/tree").mkdir(parents=True)
    (here / "entry/tree/empty").touch()
    packed = archive.pack(here / "entry", ["tree"], here / "packed", nothing).path.read_bytes()
    with zstandard.open(here / "packed") as stream:
        plain = stream.read()
    cut = [packed[:size] for size in range(len(packed))]
    packed_when_damaged = [plain[:512], plain[:1024], plain[:512] + b"x" + plain[513:], plain + b"more"]

    for number, damaged in enumerate([*cut, *map(zstandard.compress, packed_when_damaged)]):
        (here / "packed").write_bytes(damaged)
        (folder := here / str(number)).mkdir()
        with pytest.raises(ValueError, match=r"end|after its last member"):
            archive.unpack(here / "packed", folder, nothing)
