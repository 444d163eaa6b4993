"""An ordinary user changes a tree of real builds, and this host's Lmod reads it."""

import os
import subprocess

import pytest

from tests.support.bundles import LMOD, run_with_lmod, state_of
from tests.support.remotes import key_pair
from tests.system.builds.test_graphs import GOMPI, add_compilers, add_mpi
from tests.system.bundle.test_bundles import CORE, export


def offered(prefix):
    variables = {"PATH": "/usr/bin:/bin", "MODULEPATH": f"{prefix}/modules/all", "LMOD_IGNORE_CACHE": "1"}
    listing = [LMOD, "bash", "--show_hidden", "--terse", "spider"]
    lines = subprocess.run(listing, env=variables, capture_output=True, text=True, check=True).stderr.split()
    return [line for line in lines if not line.endswith("/")]


def test_a_signed_update_is_previewed_installed_taken_back_and_removed(project):
    prefix, key = project.folder / "apps", project.folder / "key"
    key_pair(key)
    project.write("ebrig.toml", 'trust = "key.pub"\nafter_install = ["sh", "-c", "echo ran >> calls"]')
    # In Tcl, any file in a folder of modules could pass for one. And a closed folder is harder to move.
    options = ["--prefix", prefix, "--", "--module-syntax=Tcl", "--read-only-installdir"]
    for text in ("old", "new"):
        app = project.software("app", install=f'echo {text} > "$PREFIX/done"')
        export(project, project.build(app, *options), f"{text}.tar.zst", "--sign-key", key)

    def succeed(*words):
        result = project.ebrig(*words)
        assert result.code == 0, result
        return result

    def content():
        return run_with_lmod(prefix, "app/1.0", "cat $EBROOTAPP/done")

    succeed("install", "old.tar.zst")
    old = state_of(prefix)
    assert "Replace: app/1.0" in succeed("install", "new.tar.zst", "--dry-run").stdout
    succeed("install", "new.tar.zst", "--force")
    assert (content(), offered(prefix)) == ("new\n", ["app/1.0"])
    succeed("site", "rollback", prefix, "--yes")
    assert (content(), state_of(prefix, with_hidden=True)) == ("old\n", old)
    succeed("site", "remove", prefix, "app/1.0", "--yes")
    assert offered(prefix) == []
    succeed("site", "rollback", prefix, "--forget", "--yes")
    assert [name for _, _, names in os.walk(prefix) for name in names] == []
    assert (project.folder / "calls").read_text() == "ran\n" * 4


@pytest.mark.slow
def test_the_commands_that_install_prints_load_a_hierarchy(project):
    prefix = project.folder / "apps"
    project.software("GCCcore", CORE["version"], moduleclass="compiler")
    app = project.software("app", toolchain=CORE)
    built = project.build(app, "--prefix", prefix, "--", "--module-naming-scheme=HierarchicalMNS")

    use, load = project.ebrig("install", export(project, built).file).stdout.splitlines()[-2:]

    assert (use, load) == (f"  module use {prefix}/modules/all/Core", "  module load GCCcore/12.9.0 app/1.0")
    script = f'module() {{ eval "$({LMOD} bash "$@")"; }}\n{use}\n{load}\ncat $EBROOTAPP/done'
    assert project.rig.run("bash", "-c", script).stdout == "app 1.0\n"
    refused = project.ebrig("site", "remove", prefix, "GCCcore/12.9.0", "--yes")
    assert (refused.code, "app/1.0 needs Core/GCCcore/12.9.0" in refused.stderr) == (2, True), refused
    assert project.ebrig("site", "remove", prefix, "GCCcore/12.9.0", "app/1.0", "--yes").code == 0
    assert [path for path in state_of(prefix) if not (prefix / path).is_dir()] == []


@pytest.mark.slow
def test_an_update_in_a_hierarchy_names_the_compiler_and_mpi_of_the_tree(project):
    prefix = project.folder / "apps"
    add_compilers(project)
    add_mpi(project)
    options = ["--prefix", prefix, "--", "--module-naming-scheme=HierarchicalMNS"]
    assert project.ebrig("install", export(project, project.build("gompi-2099a.eb", *options)).file).code == 0
    built = project.build(project.software("app", toolchain=GOMPI), "--stack", prefix, *options)

    printed = project.ebrig("install", export(project, built, "update.tar.zst").file).stdout

    assert printed.splitlines()[-2:] == [
        f"  module use {prefix}/modules/all/Core",
        "  module load GCCcore/12.9.0 GCC/12.9.0 OpenMPI/4.9.0 app/1.0",
    ]
