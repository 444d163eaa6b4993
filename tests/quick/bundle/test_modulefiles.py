"""Module files go into a bundle as they are, and an update leaves none of the earlier ones."""

import json
import os

import pytest

from ebrig.bundle import modulefiles
from tests.support.bundles import FIRST_FORMAT, LaidOutRun, forge, manifest_of, write

LUA = """help([==[
load("not/1.0")
]==])
local root = "/apps/app"
depends_on("lib/1.0")
if not ( isloaded("other/1.0") ) then load("other/1.0") end
unload("never/1.0")
-- load("never/2.0")
prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib"))
prepend_path("LD_LIBRARY_PATH", root)
prepend_path("LD_LIBRARY_PATH", pathJoin(os.getenv("OTHER"), "lib"))
append_path("LD_LIBRARY_PATH", "/usr/lib/a:/usr/lib/b")
"""
TCL = """#%Module
proc ModulesHelp { } {
    puts stderr {
module load not/1.0
    }
}
set root /apps/app
depends-on lib/1.0
if { ![ is-loaded other/1.0 ] } {
    module load other/1.0
}
module unload never/1.0
# module load never/2.0
prepend-path\tLD_LIBRARY_PATH\t\t$root/lib
prepend-path\tLD_LIBRARY_PATH\t\t$root
prepend-path\tLD_LIBRARY_PATH\t\t$::env(OTHER)/lib
append-path\tLD_LIBRARY_PATH\t\t"/usr/lib/a:/usr/lib/b"
"""


def modules_in(prefix):
    paths = (prefix / "modules").rglob("*[!~]")
    return sorted(str(path.relative_to(prefix / "modules")) for path in paths if not path.is_dir())


def link_class(run, name, file):
    (link := run.app.parents[2] / f"modules/{name}/app/{file}").parent.mkdir(parents=True)
    link.symlink_to(f"{run.prefix}/modules/all/app/{file}")
    return link


def change_to_tcl(run):
    for path in list(run.folder.glob("trees/*/modules/all/*/1.0.lua")):
        path.unlink()
        write(path.with_suffix(""), "#%Module\n")


@pytest.mark.parametrize(("path", "text"), [("1.0.lua", LUA), ("1.0", TCL)])
def test_what_a_module_loads_and_adds_is_read_without_running_it(here, path, text):
    write(here / path, text)

    facts = modulefiles.facts_at(here / "1.0")

    assert (facts.root, facts.loads) == ("/apps/app", ["lib/1.0", "other/1.0"])
    assert facts.library_path == ["/apps/app", "/apps/app/lib", "/usr/lib/a", "/usr/lib/b"]


@pytest.mark.parametrize("command", [["install"], ["verify", "--host"]], ids=" ".join)
def test_a_host_with_environment_modules_is_told_to_build_tcl(
    ebrig, run, export, prefix, monkeypatch, command
):
    lua = export()
    change_to_tcl(run)
    monkeypatch.delenv("LMOD_CMD", raising=False)
    monkeypatch.setenv("MODULES_CMD", "/usr/lib/modulecmd.tcl")

    refused = ebrig(*command, lua)

    assert (refused.code, "--module-syntax=Tcl" in refused.out, prefix.exists()) == (1, True, False)
    assert ebrig(*command, export("tcl.tar.zst")).code == 0
    assert "Environment Modules" not in ebrig("verify", "--host", FIRST_FORMAT).out
    monkeypatch.setenv("LMOD_CMD", "/usr/share/lmod/lmod/libexec/lmod")
    assert ebrig("verify", "--host", lua).code == 0


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_update_removes_the_modules_and_links_that_it_no_longer_brings(
    ebrig, run, export, prefix, is_edited
):
    link = link_class(run, "bio", "1.0.lua")
    (default := run.app.parents[2] / "modules/all/app/default").symlink_to("1.0.lua")
    ebrig("install", export())
    assert modules_in(prefix) == ["all/app/1.0.lua", "all/app/default", "all/lib/1.0.lua", "bio/app/1.0.lua"]
    write(prefix / "modules/all/app/2.0.lua", "the site's")
    (prefix / "modules/all/app/default").unlink()
    (prefix / "modules/all/app/default").symlink_to("2.0.lua")
    if is_edited:
        write(prefix / "modules/all/app/1.0.lua", "edited")
    link.unlink()
    default.unlink()
    change_to_tcl(run)
    link_class(run, "chem", "1.0")
    second = export("second.tar.zst")

    refused, forced = ebrig("install", second), ebrig("install", second, "--force")

    assert (refused.code, "modules/bio/app/1.0.lua" in refused.err, forced.code) == (2, True, 0)
    kept = ["all/app/1.0", "all/app/2.0.lua", "all/app/default", "all/lib/1.0", "chem/app/1.0"]
    assert (modules_in(prefix), (prefix / "modules/bio/app").exists()) == (kept, False)
    aside = prefix.glob("software/*/*aside*/modules/all/*/*")
    assert [path.read_text() for path in aside] == ["edited"] * is_edited
    assert "Nothing to do" in ebrig("install", second).out
    assert ebrig("install", "app.tar.zst", "--force").code == 0
    assert not {"all/app/1.0", "chem/app/1.0"} & set(modules_in(prefix))


@pytest.mark.parametrize("earlier", ["lists its modules", "lists only its software", "lists nothing"])
def test_the_second_module_file_of_an_earlier_release_goes(ebrig, export, here, earlier):
    prefix, options = here / "stage/opt/easybuild", ["--root", "stage", "--no-host-check", "--force"]
    ebrig("install", FIRST_FORMAT, *options)
    record = prefix / "software/hello/.ebrig.1.0.json"
    if earlier == "lists nothing":
        record.unlink()
    elif earlier == "lists only its software":
        record.write_text(
            json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "modules"})
        )
    run = LaidOutRun(here / "hello", "/opt/easybuild")
    tree = run.add("hello").parents[2]
    (tree / "modules/tools/hello").mkdir(parents=True)
    (tree / "modules/tools/hello/1.0.lua").symlink_to("/opt/easybuild/modules/all/hello/1.0.lua")

    assert ebrig("install", export(source=run), *options).code == 0

    of_hello = [path for path in modules_in(prefix) if "hello" in path]
    assert (of_hello, len(modules_in(prefix))) == (["all/hello/1.0.lua", "tools/hello/1.0.lua"], 6)


def test_a_list_of_modules_cannot_name_a_file_outside_the_prefix(ebrig, export, here, prefix):
    ebrig("install", bundle := export())
    write(here / "outside/kept", "app/1.0")
    (prefix / "door").symlink_to(here / "outside")
    record = json.loads((path := prefix / "software/app/.ebrig.1.0.json").read_text())
    names = ["door/kept", f"{here}/outside/kept", os.path.relpath(here / "outside/kept", prefix)]
    record["modules"]["files"] = dict.fromkeys(names, manifest_of(bundle)["files"]["software/app/1.0/done"])
    path.write_text(json.dumps(record))

    assert "Nothing to do" in ebrig("install", bundle, "--force").out
    assert (here / "outside/kept").exists()


def test_a_tcl_module_that_an_earlier_release_translated_in_part_is_named(ebrig, here):
    def lose_a_statement(manifest):
        manifest["software"][-1]["only_in_lua"] = ['family("greeter")']

    bundle = forge(FIRST_FORMAT, here / "earlier.tgz", change=lose_a_statement)

    installed = ebrig("install", bundle, "--root", "stage", "--no-host-check")

    assert installed.code == 0
    assert "The Tcl module of hello/1.0 lacks statements" in installed.out
    assert 'family("greeter")' in installed.out
