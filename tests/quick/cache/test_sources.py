import pytest

from ebrig.cache.sources import SourceCache
from ebrig.core.plan import KeyedNode, NamedFile


@pytest.mark.parametrize(
    ("details", "is_lent"),
    [
        ({}, False),
        ({"checksums": ["5" * 32]}, True),
        ({"is_from_git": True}, False),
        ({"is_from_git": True, "commit": "c" * 40}, True),
        # An old Python has packed it into other bytes, which this EasyBuild would refuse.
        ({"is_from_git": True, "commit": "c" * 40, "checksums": ["2" * 64]}, False),
    ],
)
def test_a_download_is_lent_unasked_only_if_the_easyconfig_fixes_its_content(here, details, is_lent):
    file = NamedFile(name="part.tar.xz", software="app", is_patch=False, **details)
    node = KeyedNode(id="app/1", path="", sha256="1" * 64, files=[file])
    (here / "downloads").mkdir()
    (here / "downloads/part.tar.xz").write_text("text")
    kept = SourceCache(here / "cache")

    kept.keep(node, here / "downloads", lambda _: True)

    assert bool(kept.names(node)) == is_lent
    assert kept.without_checksum(node, file).read_text() == "text"
