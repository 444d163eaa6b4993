"""A repository whose `lib` has an input of every kind, and builds only if each of them says "good"."""

import shutil
import time
from dataclasses import dataclass

from tests.support import testbed
from tests.support.projects import archive

EASYBLOCK = """\
from easybuild.easyblocks.generic.tarball import Tarball
from .generic.checks import VERDICT


class EB_lib(Tarball):
    def install_step(self, *args, **kwargs):
        if {"good", VERDICT, open(self.obtain_file("late.txt")).read()} != {"go" + "od"}:
            raise ValueError
        super().install_step(*args, **kwargs)
"""
HOOKS = """\
import os, sys
sys.path.insert(0, os.path.dirname(__file__))
import policy


def pre_install_hook(self):
    if self.name == "lib" and {"good", policy.VERDICT} != {"go" + "od"}:
        raise ValueError
"""
PATCH = "--- a/patched\n+++ b/patched\n@@ -1 +1 @@\n-old\n+good\n"
CHECKS = [
    "cd %(installdir)s; for file in main hidden patched $(ls web); do grep -qx good $file || exit 1; done",
    "grep -qx good /linked && grep -qx good /writable/file",
    'test "$OWN $INNER $BASE $SITE" = "good good good go""od"',
    "grep -q good /ebrig/files/modules-footer/footer.txt",
    "! grep -q 'GENERIC\\|umask=002\\|subdir-software' /ebrig/work/task.json",
    'grep -q "\'5[.]" /ebrig/runtime/lib/easybuild/tools/version.py',
]


@dataclass(frozen=True)
class Edit:
    """It breaks the build of `lib`, by replacing one word of one file."""

    covers: str  # a kind of input, or a field of an action
    file: str
    old: str = "good"
    new: str = "evil"
    kept_as: str | None = None  # what --keep-deps says of it, if it keeps `lib` all the same
    outdates: bool = False  # then a stack's `lib` is out of date too


EDITS = [
    Edit("easyconfig", "e/lib-1.0.eb", "OWN=good", "OWN=evil", outdates=True),
    Edit("patch", "e/fix.patch", outdates=True),
    Edit("source", "e/lib.tar", outdates=True),
    Edit("source", "sources/.hidden.tar", outdates=True),
    Edit("file", "sources/late.txt", outdates=True),
    Edit("easyblock", "blocks/lib.py", outdates=True),
    Edit("easyblock", "blocks/checks.py", outdates=True),
    Edit("hooks", "hooks/hooks.py", kept_as="hooks"),
    Edit("hooks", "hooks/policy.py", kept_as="hooks"),
    Edit("option file", "footer.txt"),
    Edit("mount", "data/target", kept_as="mounts"),
    Edit("mount", "writable/file", kept_as="mounts"),
    Edit("stack", "stack/modules/all/inner/1.0.lua"),
    Edit("dependencies", "e/base-1.0.eb", outdates=True),
    Edit("environment", "ebrig.toml", "SITE=good", "SITE=evil"),
    Edit("command", "ebrig.toml", "--umask=022", "--umask=002"),
    Edit("outputs", "ebrig.toml", "--disable-rpath", "--subdir-software=apps"),
    Edit("platform", "ebrig.toml", "# optarch", "optarch"),
    Edit("image", "ebrig.toml", "5.4.1", "4.9.4", kept_as="easybuild"),
]
DOWNLOAD = Edit("source", "www/web.tar")
CODE = [
    "e/lib-1.0.eb",
    "e/base-1.0.eb",
    "blocks/lib.py",
    "blocks/checks.py",
    "hooks/hooks.py",
    "hooks/policy.py",
]


def make(project, url=None):
    """Builds it once, and installs that. Returns the run, in which only `broken` has failed."""
    folder = project.folder
    project.easyconfig("inner", folder=".old", modextravars={"INNER": "good"})
    outer = project.easyconfig("outer", folder=".old", dependencies=[("inner", "1.0")])
    _install(project.build(outer, "--no-cache", "--prefix", folder / "stack"), folder / "stack", project)
    files = {
        "e/lib.tar": archive({"main": "good\n", "patched": "old\n"}),
        "e/fix.patch": PATCH,
        "sources/.hidden.tar": archive({"hidden": "good\n"}),
        "sources/late.txt": "good",
        "www/web.tar": archive({"web": "good\n"}),
        "blocks/lib.py": EASYBLOCK,
        "blocks/checks.py": "from easybuild.framework.easyblock import EasyBlock\nVERDICT = 'good'\n"
        "class Checks(EasyBlock):\n    pass\n",
        "hooks/hooks.py": HOOKS,
        "hooks/policy.py": "VERDICT = 'good'\n",
        "footer.txt": "-- good\n",
        "data/target": "good\n",
        "writable/file": "good\n",
        "README": "",
        ".gitignore": "/run*\n/installed\n/www\n/.old\n",
        "ebrig.toml": _settings(folder, is_offline=not url),
    }
    for name, content in files.items():
        project.write(name, content)
    (folder / "link").symlink_to("data/target")
    project.easyconfig("base", folder="e", modextravars={"BASE": "good"})
    project.easyconfig(
        "lib",
        folder="e",
        easyblock="EB_lib",
        sources=["lib.tar", ".hidden.tar", *([f"{url}/web.tar"] if url else [])],
        patches=[("fix.patch", 1)],
        dependencies=[("base", "1.0"), ("outer", "1.0")],
        postinstallcmds=[f"OWN=good; {CHECKS[2]}", *CHECKS[:2], *CHECKS[3:]],
        sanity_check_paths={"files": ["main"], "dirs": []},
    )
    project.easyconfig("app", folder="e", dependencies=[("lib", "1.0")])
    project.easyconfig("broken", folder="e", postinstallcmds=["false"])
    result = project.ebrig("matrix", "--out=run")
    [run] = folder.glob("run/debian-*")
    result.directory = run
    assert [name for name, status in result.statuses.items() if status == "failed"] == ["broken-1.0.eb"], (
        result
    )
    _install(result, folder / "installed", project)
    project.commit()
    time.sleep(1)  # or git would miss an edit that keeps the size and the time of a file
    return run


def _settings(folder, is_offline):
    return f"""\
os = "debian-12"
base_image = "{testbed.root_filesystem("debian-12")}"
easybuild = "5.4.1"
offline = {str(is_offline).lower()}
prefix = "{folder}/installed"
sources = ["sources"]
stack = ["stack"]
mount = ["link:/linked", "writable:/writable:rw"]
env = ["SITE=good"]
# optarch = "GENERIC"

[matrix]
easyconfigs = ["e/app-1.0.eb", "e/broken-1.0.eb"]
eb_args = [
  "--hooks=hooks/hooks.py", "--include-easyblocks=blocks/*.py", "--modules-footer=footer.txt",
  "--umask=022", "--disable-rpath",
]
"""


def _install(result, prefix, project):
    for build in (build for build in result.report["builds"] if build["status"] == "built"):
        entry = project.rig.cache / "builds" / str(build["cache_key"]) / "tree"
        tree = result.directory / build["tree"] if build["tree"] else entry
        shutil.copytree(tree, prefix, symlinks=True, dirs_exist_ok=True)
