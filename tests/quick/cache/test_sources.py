import hashlib

import pytest

from ebrig.cache.sources import SourceCache
from ebrig.core.plan import KeyedNode, NamedFile


@pytest.mark.parametrize(("verifies", "lent"), [(False, {"part.tar.xz"}), (True, set())])
def test_a_repository_that_an_old_python_packed_is_not_lent_where_its_checksum_would_fail(
    here, verifies, lent
):
    def node(has_checksum):
        file = NamedFile(
            name="part.tar.xz", software="app", is_patch=False, is_from_git=True, has_checksum=has_checksum
        )
        return KeyedNode(id="app/1", path="", sha256="1" * 64, checksums=["2" * 64], files=[file])

    (here / "downloads").mkdir()
    (here / "downloads/part.tar.xz").write_text("other bytes than the checksum is of")
    kept = SourceCache(here / "cache")

    kept.keep(node(has_checksum=False), here / "downloads", lambda _: True)

    assert kept.names(node(has_checksum=verifies)) == lent


@pytest.mark.parametrize(("md5s", "lent"), [([], set()), ([hashlib.md5(b"text").hexdigest()], {"a.tar"})])
def test_without_the_cache_only_a_download_with_a_checksum_is_lent(here, md5s, lent):
    node = KeyedNode(id="app/1", path="", sha256="1" * 64, md5_checksums=md5s)
    (here / "downloads").mkdir()
    (here / "downloads/a.tar").write_text("text")
    SourceCache(here / "cache").keep(node, here / "downloads", lambda _: True)

    assert SourceCache(here / "cache", only_pinned=True).names(node) == lent
