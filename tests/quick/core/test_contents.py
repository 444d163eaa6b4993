"""A digest is of content, whatever the times say."""

import os
import shutil
import time

import pytest

from ebrig.core.files import contents
from ebrig.core.files.contents import content_digest


@pytest.fixture
def digest(here):
    (here / "data/sub").mkdir(parents=True)
    (here / "data/sub/file").write_text("one")
    (here / "data/link").symlink_to("sub/file")
    os.mkfifo(here / "data/pipe")
    time.sleep(0.05)
    return lambda name="data": content_digest(here / name, here / "cache")


def relink(data):
    (data / "link").unlink()
    (data / "link").symlink_to("pipe")


def rewrite_keeping_the_time(data):
    status = (data / "sub/file").stat()
    (data / "sub/file").write_text("two")
    os.utime(data / "sub/file", ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "edit",
    [
        rewrite_keeping_the_time,
        relink,
        lambda data: (data / "sub/file").chmod(0o755),
        lambda data: (data / "sub/file").rename(data / "sub/other"),
        lambda data: (data / ".hidden").touch(),
        lambda data: (data / "empty").mkdir(),
    ],
)
def test_an_edit_changes_it(here, digest, edit):
    before = digest()

    edit(here / "data")

    assert digest() != before


def test_a_copy_and_a_link_have_the_same_and_nothing_is_read_twice(here, digest, monkeypatch):
    (here / "data/pipe").unlink()
    shutil.copytree(here / "data", here / "copy", symlinks=True, copy_function=shutil.copy)
    (here / "link").symlink_to("data")

    assert digest("copy") == (first := digest())
    monkeypatch.setattr(contents, "file_digest", None)
    assert digest("link") == first
