"""The stack's easyconfigs: each is one that EasyBuild ships, with a few assignments added at its end.

They keep their easyblocks, tests and sanity checks. What changes is the version and the source, as Debian
has them; dependencies, which come from the OS unless they are in the stack; and a few options that save
hours on a small host.
"""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.core.files.hashing import file_digest
from real_stack.sources import GCC_ARCHIVE, GCC_PATCH, HMMER_PATCH, Sources

HOOKS = Path(__file__).with_name("hooks.py")
_GCC = "12.2.0"
_CORE, _COMPILER, _MPI = ("GCCcore", _GCC), ("GCC", _GCC), ("gompi", "2022b")
_BINUTILS = ("binutils", "2.40", "", True)
_PYTHON = ("Python", "3.11.2")
_ZLIB = "zlib1g-dev"
_UNOPTIMISED = {"noopt": True, "pic": True}
_PLAIN_BUNDLE = {"altroot": None, "altversion": None}  # makes one of the GCC bundle


@dataclass(frozen=True)
class Derived:
    name: str
    version: str
    shipped: str  # the file that it is derived from
    toolchain: tuple[str, str] | None = None
    sources: Sequence[str] = ()
    dependencies: Sequence[tuple[object, ...]] = ()
    os_packages: Sequence[str] = ()
    extensions: Sequence[str] = ()  # those of the shipped ones that stay
    parameters: Mapping[str, object] = field(default_factory=dict)
    patches_left_out: str = "^$"  # a pattern for their names
    own_patches: Sequence[str] = ()

    @property
    def file_name(self) -> str:
        return "-".join([self.name, self.version, *(self.toolchain or ())]) + ".eb"


_OWN_GCC = [
    Derived(
        "binutils",
        "2.40",
        "binutils-2.40.eb",
        sources=["binutils-2.40.tar.xz"],
        os_packages=["bison", "flex", _ZLIB],
        # Only gold is C++, and nothing here links with it.
        parameters={"configopts": "--disable-gprofng --disable-nls CXXFLAGS=-O0"},
    ),
    Derived(
        *_CORE,
        "GCCcore-12.2.0.eb",
        sources=[GCC_ARCHIVE, "gmp-6.2.1.tar.xz", "mpfr-4.2.0.tar.xz", "mpc-1.3.1.tar.gz"],
        os_packages=["flex", "m4", _ZLIB],
        own_patches=[GCC_PATCH],
        parameters={
            "builddependencies": [_BINUTILS],
            "withisl": False,
            "withnvptx": False,
            # Debian strips the manuals from GCC and GMP.
            "preconfigopts": "mkdir -p ../gmp/doc && echo 'all install check:' > ../gmp/doc/Makefile.in && ",
            "installopts": "MAKEINFO=true",
        },
    ),
]
_SYSTEM_GCC = [
    Derived("binutils", "2.40", "GCC-12.2.0.eb", parameters=_PLAIN_BUNDLE),
    Derived(*_CORE, "GCCcore-system.eb"),
]
_UP_TO_MPI = [
    Derived(*_COMPILER, "GCC-12.2.0.eb", dependencies=[_CORE, _BINUTILS]),
    Derived(
        "hwloc",
        "2.9.0",
        "hwloc-2.8.0-GCCcore-12.2.0.eb",
        _CORE,
        ["hwloc-2.9.0.tar.bz2"],
        # Debian's archive lacks the library's manual pages.
        parameters={"sanity_check_paths": {"files": ["bin/lstopo", "lib/libhwloc.so"], "dirs": ["include"]}},
    ),
    Derived(
        "libevent",
        "2.1.12",
        "libevent-2.1.12-GCCcore-12.2.0.eb",
        _CORE,
        ["libevent-2.1.12-stable.tar.gz"],
        os_packages=["pkgconf", _ZLIB],
    ),
    # Open MPI's easyblock takes a libevent only together with a PMIx.
    Derived(
        "PMIx",
        "4.2.2",
        "PMIx-4.2.2-GCCcore-12.2.0.eb",
        _CORE,
        ["pmix-4.2.2.tar.xz"],
        [("libevent", "2.1.12"), ("hwloc", "2.9.0")],
        ["autoconf", "automake", "flex", "libtool"],
        parameters={
            "toolchainopts": _UNOPTIMISED,
            # Debian's archive is a release candidate, in which one file lacks a header.
            "preconfigopts": "sed -i '/pmix_show_help.h/a #include \"pmix_mca_base_vari.h\"' "
            "src/mca/base/pmix_mca_base_var.c && ./autogen.pl && ",
            "configopts": "--with-libevent=$EBROOTLIBEVENT --with-hwloc=$EBROOTHWLOC --enable-pmix-binaries",
        },
    ),
    Derived(
        "OpenMPI",
        "4.1.4",
        "OpenMPI-4.1.4-GCC-12.2.0.eb",
        _COMPILER,
        ["openmpi-4.1.4.tar.xz"],
        [("hwloc", "2.9.0"), ("libevent", "2.1.12"), ("PMIx", "4.2.2")],
        patches_left_out="cuda|gpfs",
        parameters={
            "toolchainopts": _UNOPTIMISED,
            "preconfigopts": "",
            "configopts": "--disable-oshmem --disable-io-romio --without-verbs --enable-mpi-fortran=usempi "
            "--disable-dependency-tracking --enable-mca-no-build=coll-adapt,coll-han,topo-treematch",
        },
    ),
    Derived(*_MPI, "gompi-2022b.eb", dependencies=[_COMPILER, ("OpenMPI", "4.1.4", "", _COMPILER)]),
]
ABOVE_MPI = [
    Derived(
        "OpenBLAS",
        "0.3.21",
        "OpenBLAS-0.3.21-GCC-12.2.0.eb",
        _COMPILER,
        ["OpenBLAS-0.3.21.tar.xz"],
        # Debian's archive has no LAPACK, so the tests are those of BLAS.
        patches_left_out="tgz|miscompilation|vectoriz",
        parameters={
            # It takes a CPU that is newer than itself, such as Zen 5, for a very old one, and then fails.
            "buildopts": "NO_LAPACK=1" + " TARGET=HASWELL" * (platform.machine() == "x86_64"),
            "testopts": "NO_LAPACK=1",
            "installopts": "NO_LAPACK=1",
            "run_lapack_tests": False,
            "enable_ilp64": False,  # it would be built three times
            "sanity_check_paths": {"files": ["include/cblas.h", "lib/libopenblas.so"], "dirs": []},
        },
    ),
    Derived(
        "FFTW",
        "3.3.10",
        "FFTW-3.3.10-GCC-12.2.0.eb",
        _COMPILER,
        ["fftw-3.3.10.tar.gz"],
        # Each precision, each instruction set and the shared library would compile it all again.
        parameters=dict.fromkeys(
            [
                "with_single_prec",
                "with_long_double_prec",
                "with_quad_prec",
                "with_shared",
                "auto_detect_cpu_features",
            ],
            False,
        ),
    ),
    Derived(
        "CMake",
        "3.25.1",
        "CMake-3.24.3-GCCcore-12.2.0.eb",
        _CORE,
        ["cmake-3.25.1.tar.gz"],
        os_packages=["libarchive-dev", "libcurl4-openssl-dev", "libncurses-dev", _ZLIB],
        parameters={
            "toolchainopts": _UNOPTIMISED,
            # Its easyblock runs no tests.
            "configopts": "--system-curl --system-libarchive --system-zlib -- -DBUILD_TESTING=OFF "
            "-DCMAKE_BUILD_TYPE=None",
        },
    ),
    Derived(
        *_PYTHON,
        "Python-3.11.3-GCCcore-12.3.0.eb",
        _CORE,
        ["Python-3.11.2.tar.gz"],
        [_BINUTILS],
        ["libbz2-dev", "libffi-dev", "liblzma-dev", "libreadline-dev", "libsqlite3-dev", "pkgconf", _ZLIB],
        ["flit_core", "wheel", "setuptools", "pip"],
        {"optimized": False, "use_lto": False, "toolchainopts": {"lowopt": True, "pic": True}},
    ),
    Derived(
        "Python-bundle-PyPI",
        "2023.06",
        "Python-bundle-PyPI-2023.06-GCCcore-12.3.0.eb",
        _CORE,
        dependencies=[_PYTHON],
        extensions=["six", "MarkupSafe", "simplejson"],
    ),
    Derived("mpi4py", "3.1.4", "mpi4py-3.1.4-gompi-2022b.eb", _MPI, (), [_PYTHON], extensions=["mpi4py"]),
]


# `make check` has no MPI test, and those in the sources are broken: one does not compile, and one
# overruns its buffer. So two searches must find the same 45 globins on two ranks as in one process.
_ON_TWO_RANKS = [
    command
    for program, query in [("hmmsearch", "globins4.hmm"), ("phmmer", "HBB_HUMAN")]
    for command in [
        f"src/{program} -o /dev/null --tblout serial tutorial/{query} tutorial/globins45.fa",
        f"mpirun -n 2 src/{program} --mpi -o /dev/null --tblout ranks tutorial/{query} tutorial/globins45.fa",
        "diff -I '^#' serial ranks",
        "grep -vc '^#' ranks | grep -x 45",
    ]
]
_APPLICATION = Derived(
    "HMMER",
    "3.3.2",
    "HMMER-3.3.2-gompi-2022b.eb",
    _MPI,
    ["hmmer-3.3.2.tar.xz"],
    own_patches=[HMMER_PATCH],  # Debian's archive leaves out the copy of libdivsufsort
    os_packages=["autoconf", "libdivsufsort-dev"],
    parameters={
        "preconfigopts": "autoconf && ",
        "testopts": " && ".join(['-j "%(parallel)s"', *_ON_TWO_RANKS]),
    },
)
WHOLE = Derived(
    "real-stack",
    "2022b",
    "GCC-12.2.0.eb",
    dependencies=[(each.name, each.version, "", each.toolchain) for each in [*ABOVE_MPI, _APPLICATION]],
    parameters=_PLAIN_BUNDLE,
)


def stack(system_gcc: bool) -> list[Derived]:
    return [*(_SYSTEM_GCC if system_gcc else _OWN_GCC), *_UP_TO_MPI, *ABOVE_MPI, _APPLICATION, WHOLE]


def derive(easyconfig: Derived, shipped: Path, sources: Sources) -> str:
    """Its text. The sources that it names are fetched."""
    text = shipped.read_text()
    name, version = easyconfig.toolchain or ("system", "system")
    parameters = {
        "name": easyconfig.name,
        "version": easyconfig.version,
        "toolchain": {"name": name, "version": version},
        "builddependencies": [_BINUTILS] if easyconfig.toolchain == _CORE else [],
        "dependencies": list(easyconfig.dependencies),
        "osdependencies": list(easyconfig.os_packages),
        **easyconfig.parameters,
    }
    lines = [f"{key} = {value!r}" for key, value in parameters.items()]
    if easyconfig.sources:
        lines += _files(easyconfig, text, sources)
    if easyconfig.extensions:
        lines.append(
            f"exts_list = [local_x for local_x in exts_list if local_x[0] in {easyconfig.extensions!r}]"
        )
    for extension in easyconfig.extensions:
        listed = re.search(rf"\('{extension}', '([\d.]+)'", text)
        sources.from_pypi(extension, listed[1] if listed else easyconfig.version)
    return "\n".join([text, *lines, ""])


def _files(easyconfig: Derived, text: str, sources: Sources) -> list[str]:
    listed = re.search(r"^patches = \[(.*?)\]$", text, re.MULTILINE | re.DOTALL)
    named = re.findall(r"'([^']+\.patch)'", listed[1]) if listed else []
    templates = {"name": easyconfig.name, "version": easyconfig.version}
    patches = [name % templates for name in named if not re.search(easyconfig.patches_left_out, name)]
    checksums = dict(re.findall(r"'([^']+\.patch)':\s*'(\w{64})'", text))
    for name in [*easyconfig.sources, *easyconfig.own_patches]:
        checksums[name] = file_digest(sources.from_debian(name))
    patches += easyconfig.own_patches
    return [
        f"sources = {list(easyconfig.sources)!r}",
        f"patches = {patches!r}",
        f"checksums = {[{name: checksums[name]} for name in [*easyconfig.sources, *patches]]!r}",
    ]
