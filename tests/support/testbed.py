"""What the engine tests share, made on first use and kept between runs. scripts/test sets up the rest."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import zlib
from pathlib import Path

from filelock import FileLock

from ebrig.images import rootfs
from real_stack.debian import SourceArchive

CHECKOUT = Path(__file__).parents[2]
TESTBED = Path(os.environ.get("TESTBED", "/var/tmp/ebrig-testbed"))
DOCKER_HOST = f"unix://{TESTBED}/docker.sock"
USER = "ebrig-test"
# The ordinary user may be unable to read the Python that runs the tests.
SYSTEM_PYTHON = "/usr/bin/python3"
THIS_RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex
SUITES = {"debian-11": "bullseye", "debian-12": "bookworm", "debian-13": "trixie"}

# Debian's orig archives of these are upstream's own bytes.
UPSTREAM = {
    "uthash": ("bookworm", "u/uthash/v2.3.0.tar.gz"),
    "m4": ("bullseye", "m4-1.4.18.tar.xz"),
    "tmux": ("bookworm", "tmux-3.3a.tar.gz"),
    "libevent": ("bookworm", "libevent-2.1.12-stable.tar.gz"),
    "ncurses": ("bookworm", "ncurses-6.4.tar.gz"),
}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def once(name, make, version="kept"):
    """Call make() unless this or another worker has done so for this version."""
    stamp = TESTBED / "stamps" / name
    stamp.parent.mkdir(exist_ok=True)
    with FileLock(f"{stamp}.lock"):
        if not stamp.exists() or stamp.read_text() != version:
            make()
            stamp.write_text(version)


def installed_ebrig():
    """The command, installed from a wheel of the checkout as it is now."""
    environment = TESTBED / f"venv-{zlib.crc32(bytes(CHECKOUT)):x}"  # checkouts can be tested side by side

    def install():
        if not environment.exists():
            run(SYSTEM_PYTHON, "-m", "venv", environment)
        with tempfile.TemporaryDirectory() as wheels:
            run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, CHECKOUT)
            [wheel] = Path(wheels).iterdir()
            run(environment / "bin/pip", "uninstall", "--yes", "ebrig")
            run(environment / "bin/pip", "install", wheel)

    once(environment.name, install, THIS_RUN)
    return environment / "bin/ebrig"


def copy_of_checkout(destination):
    """A git repository that holds the working tree, uncommitted changes included."""
    listing = run("git", "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in filter(lambda name: (CHECKOUT / name).exists(), listing.splitlines()):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, destination / name)
    git = ["git", "-C", destination, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--message", "Copy")
    return destination


def root_filesystem(system, architecture=None):
    """`architecture` is dpkg's name for one that is not the host's."""
    tarball = TESTBED / (f"{system}-{architecture}.tar" if architecture else f"{system}.tar")
    options = ["--variant=minbase", *([f"--architectures={architecture}"] if architecture else [])]
    command = ["mmdebstrap", *options, SUITES[system], tarball, rootfs.host_mirror("debian")]
    once(tarball.name, lambda: run(*command))
    return tarball


def upstream_sources(*packages):
    """A folder for --sources that holds these."""
    folder = TESTBED / "sources"
    for package in packages:
        suite, name = UPSTREAM[package]
        once(f"source-{package}", functools.partial(_download_orig, package, suite, folder / name))
    return folder


def _download_orig(package, suite, destination):
    with tempfile.TemporaryDirectory() as state:
        SourceArchive(suite, Path(state)).download(package, destination)
