"""EasyBuild's releases: when each came out, and which easyconfigs it ships."""

import lzma
import re
import tomllib
from datetime import date
from functools import cache
from pathlib import Path

from ebrig.core.files.reading import read_bytes

_TOOLCHAIN_IN_NAME = re.compile(
    r"-((?:GCC(?:core)?|foss(?:cuda)?|intel(?:cuda|-compilers)?|iccifort(?:cuda)?|gcccuda|NVHPC|PGI|gfbf|lfoss"
    r"|[gi]ompic?|iimpic?|iimkl|iomkl|gobff|goolfc?|gmpi?c?h?|nvompic?|nvofbf|lompi|lfbf|(?:llvm|nvidia)-compilers)"
    r"-\d[\w.]*?)(?:-|\.eb$)"
)


@cache
def releases() -> dict[str, date]:
    """The oldest first."""
    return tomllib.loads(Path(__file__).with_name("history.toml").read_text())


@cache
def _index() -> str:
    """Written by scripts/index-releases."""
    return "\n" + lzma.decompress(Path(__file__).with_name("shipped.txt.xz").read_bytes()).decode()


def shipping(easyconfig: str) -> list[str]:
    """The releases that ship a file of this name, the oldest first."""
    row = re.search(rf"\n{re.escape(easyconfig.removesuffix('.eb'))} (\S+) (\S+)", _index())
    names = list(releases())
    return names[names.index(row[1]) : names.index(row[2]) + 1] if row else []


def software_of(easyconfig: str) -> str:
    """From its file name: netCDF-Fortran is not netCDF. A version starts with a digit, or with v and one."""
    return re.split(r"-v?\d", easyconfig.removesuffix(".eb"), maxsplit=1)[0]


def toolchain_of(easyconfig: str) -> str | None:
    """The file name of its toolchain, read from its text or else its name. Nothing is run to find it."""
    if Path(easyconfig).is_file():
        line = re.search(
            r"^toolchain *= *(\{.*?\})",
            read_bytes("easyconfig", Path(easyconfig)).decode("latin-1"),
            re.M | re.S,
        )
        fields = dict(re.findall(r"""['"](name|version)['"]\s*:\s*['"]([^'"]*)""", line[1] if line else ""))
        if len(fields) == 2:
            return None if fields["name"] in ("system", "dummy") else "{name}-{version}.eb".format(**fields)
    named = _TOOLCHAIN_IN_NAME.search(Path(easyconfig).name)
    return f"{named[1]}.eb" if named else None
