"""A dry run, signatures, after_install, the modules to load, site remove and site rollback."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from ebrig.bundle.archive.reader import opened
from ebrig.bundle.archive.signature import keyring_of
from ebrig.core.errors import UsageError
from ebrig.core.request import RemoteOptions
from tests.support.bundles import LaidOutRun, forge, member, members_of, repack, state_of, write
from tests.support.remotes import key_pair

APP = "software/app/1.0"


@pytest.fixture
def site(ebrig, prefix):
    return lambda command, *words: ebrig("site", command, prefix, *words, "--yes")


def by_plain_eb(prefix, name, version="1.0", needs=(), root=None):
    root = root or prefix / f"software/{name}/{version}"
    write(root / "bin/program", name)
    write(root / "easybuild/build.log", "")
    lines = [f'local root = "{root}"', *(f'load("{each}")' for each in needs)]
    write(prefix / f"modules/all/{name}/{version}.lua", "\n".join(lines))
    return root


def test_a_dry_run_names_the_changes_and_the_dependants(ebrig, run, export, prefix):
    first = export()
    fresh = json.loads(ebrig("install", first, "--dry-run", "--json").out)
    assert (fresh["changes"]["added"], prefix.parent.exists()) == (["lib/1.0", "app/1.0"], False)
    ebrig("install", first)
    by_plain_eb(prefix, "tool", needs=["app/1.0"])
    by_plain_eb(prefix, "top", needs=["tool/1.0"])
    write(prefix / APP / "bin/app", "edited")
    write(run.app / "done", "changed")
    run.add("extra")
    before = state_of(prefix, with_hidden=True)

    printed = ebrig("install", export("second.tar.zst"), "--dry-run", "--json")

    planned = json.loads(printed.out)
    assert planned["changes"] == {"added": ["extra/1.0"], "replaced": ["app/1.0"], "left": ["lib/1.0"]}
    assert (planned["status"], planned["dependants"]) == ("planned", ["tool/1.0", "top/1.0"])
    assert all(words in printed.err for words in ("needs --force", "would be set aside", "Replace: app/1.0"))
    assert (printed.code, state_of(prefix, with_hidden=True)) == (0, before)


def test_only_a_bundle_that_a_trusted_key_signed_is_installed(ebrig, export, here, prefix):
    for name in ("ours", "theirs"):
        key_pair(here / name)
    signed = export("signed.tar.zst", "--sign-key", "ours")
    members = members_of(signed)
    claimed = json.loads(members_of(export("theirs.tar.zst", "--sign-key", "theirs"))["manifest.sig"][1])
    claimed["public_key"] = json.loads(members["manifest.sig"][1])["public_key"]

    def with_signature(name, text):
        return repack(here / name, (members | {"manifest.sig": member("manifest.sig", text)}).values())

    for bundle, words in {
        export(): "it is not signed",
        "theirs.tar.zst": "a key that you do not trust",
        forge(signed, here / "forged.tgz", member(f"{APP}/extra")): "changed after it was signed",
        with_signature("claimed.tgz", json.dumps(claimed).encode()): "is not valid",
        with_signature("cut.tgz", b"{"): "signature is damaged",
    }.items():
        printed = ebrig("install", bundle, "--trust", "ours.pub")
        assert (printed.code, words in printed.err, prefix.parent.exists()) == (2, True, False), printed

    assert ebrig("install", signed, "--trust", "ours.pub").code == 0
    assert sorted(name for name in os.listdir(prefix) if name[0] != ".") == ["modules", "software"]
    assert ebrig("install", signed, "--root", "unchecked").code == 0
    assert ebrig("install", "app.tar.zst", "--root", "any", "--trust", "any").code == 0
    assert ebrig("export", "run", "-o", "app.sif", "--sign-key", "ours").code == 2
    assert ebrig("export", "run", "-o", "x.tar.gz", "--sign-key", "ours.pub").code == 2


def test_a_signed_bundle_cannot_be_exchanged_after_its_check(export, here):
    key_pair(here / "key")
    members, done = members_of(export("signed.tar.zst", "--sign-key", "key")), f"{APP}/done"
    signed = repack(here / "signed.tgz", members.values())
    other = repack(here / "other.tgz", (members | {done: member(done, b"app/6.6")}).values())

    with opened(signed, lambda: None, keyring_of(RemoteOptions(trust=("key.pub",)))) as bundle:
        signed.write_bytes(other.read_bytes())
        with pytest.raises(UsageError, match="does not match its manifest"):
            list(bundle.contents({done}))


def test_after_install_runs_once_for_each_change_and_without_the_lock(ebrig, export, site, here, prefix):
    script = 'test ! -e "$EBRIG_TREE/.ebrig.lock" && echo $(/bin/ls "$EBRIG_TREE/modules/all") >> calls'
    write(here / "ebrig.toml", f"after_install = {json.dumps(['/bin/sh', '-c', script])}")
    bundle = export()

    printed = [ebrig("install", bundle, *more) for more in (["--dry-run"], [], [])]
    printed += [site("remove", "lib/1.0"), site("remove", "app/1.0"), site("rollback"), site("rollback")]

    assert [each.code for each in printed] == [0, 0, 0, 2, 0, 0, 2]
    assert (here / "calls").read_text().splitlines() == ["app lib", "lib", "app lib"]


def test_the_output_of_after_install_leaves_the_json_alone(export):
    variables = os.environ | {"EBRIG_AFTER_INSTALL": "/bin/echo published"}
    command = [sys.executable, "-m", "ebrig", "install", export(), "--json"]

    ran = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)

    assert (json.loads(ran.stdout)["status"], "published" in ran.stderr) == ("installed", True)


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ('["/bin/false"]', 3, "with code 1"),
        ('["./absent"]', 3, "not be started"),
        ('"a b"', 2, "list of words"),
    ],
)
def test_a_faulty_after_install_is_named(ebrig, export, here, prefix, command, code, words):
    bundle = export()
    write(here / "ebrig.toml", f"after_install = {command}")

    printed = ebrig("install", bundle)

    assert (printed.code, words in printed.out + printed.err, prefix.exists()) == (code, True, code == 3)


def test_a_hierarchy_is_loaded_from_the_top(ebrig, export, here, prefix):
    run, needs = LaidOutRun(here / "hierarchy", prefix), []
    folders = ["Core", "Compiler/GCC/1.0", "MPI/GCC/1.0/OpenMPI/1.0", "unused"]
    for name, folder, opened_folder in zip(["GCC", "OpenMPI", "app"], folders, folders[1:], strict=False):
        footer = f'prepend_path("MODULEPATH", "{prefix}/modules/all/{opened_folder}")'
        tree = run.add(name, needs=needs, requested=name == "app", footer=footer).parents[2]
        (tree / "modules/all" / folder).mkdir(parents=True)
        (tree / "modules/all" / name).rename(tree / "modules/all" / folder / name)
        places = {"module_file": f"modules/all/{folder}/{name}/1.0", "module_folder": f"modules/all/{folder}"}
        run.nodes[-1], needs = run.nodes[-1].replace(**places), [f"{name}/1.0"]

    printed = ebrig("install", export(source=run))

    expected = [f"  module use {prefix}/modules/all/Core", "  module load GCC/1.0 OpenMPI/1.0 app/1.0"]
    assert printed.out.splitlines()[-2:] == expected


def test_a_rollback_moves_back_the_very_files_and_works_once(ebrig, run, export, site, prefix):
    ebrig("install", export())
    write(prefix / APP / "license.dat", "ours")
    write(prefix / APP / "bin/app", "edited")
    before, files = state_of(prefix), {path: path.stat().st_ino for path in (prefix / APP).rglob("*")}
    write(run.app / "done", "changed")
    (run.app / "link").symlink_to("done")
    run.add("helper", requested=False)
    run.add("extra", needs=["helper/1.0"])
    assert ebrig("install", export("second.tar.zst"), "--force").code == 0

    unasked = ebrig("site", "rollback", prefix)
    assert (unasked.code, "the install of app/1.0, extra/1.0" in unasked.err) == (2, True)
    assert site("rollback").code == 0

    assert state_of(prefix, with_hidden=True) == before
    assert {path: path.stat().st_ino for path in files} == files
    assert "no change to take back" in site("rollback").err


def test_a_rollback_sets_aside_what_the_site_has_done_since(ebrig, export, site, prefix):
    ebrig("install", export())
    the_sites = {f"{APP}/license.dat": "ours", f"{APP}/done": "edited", "modules/all/app/1.0.lua": "edited"}
    for path, text in the_sites.items():
        write(prefix / path, text)
    (prefix / "modules/all/lib/1.0.lua").unlink()

    assert "3 files that may be the site's own" in site("rollback").out

    (aside,) = prefix.iterdir()
    assert {str(p.relative_to(aside)): p.read_text() for p in aside.rglob("*") if p.is_file()} == the_sites


def test_only_the_last_change_is_kept_until_it_is_forgotten(ebrig, run, export, site, prefix):
    for text in "123":
        write(run.app / "done", text)
        ebrig("install", export(f"{text}.tar.zst"), "--force")
    assert sorted(path.read_text() for path in prefix.glob("software/app/*/done")) == ["2", "3"]
    site("remove", "app/1.0")
    assert [path.read_text() for path in prefix.glob("software/*~/*/done")] == ["3"]
    shown = state_of(prefix)

    assert (site("rollback", "--forget").code, state_of(prefix, with_hidden=True)) == (0, shown)
    assert site("rollback").code == 2


def test_a_rollback_respects_what_plain_eb_has_installed_since(ebrig, export, site, prefix):
    ebrig("install", export())
    by_plain_eb(prefix, "tool", needs=["lib/1.0"])
    write(prefix / "modules/all/twin/1.0.lua", f'local root = "{prefix}/software/lib/1.0"')
    refused = site("rollback")
    assert (refused.code, "tool/1.0 needs lib/1.0" in refused.err) == (2, True)
    assert f"twin/1.0 needs {prefix}/software/lib/1.0" in refused.err
    before = state_of(prefix)
    site("remove", "app/1.0")
    by_plain_eb(prefix, "app", "2.0")
    in_the_way = by_plain_eb(prefix, "app")
    refused = site("rollback")
    assert (refused.code, "is in the way" in refused.err) == (2, True)
    shutil.rmtree(in_the_way)
    (prefix / "modules/all/app/1.0.lua").unlink()

    assert site("rollback").code == 0

    after = state_of(prefix, with_hidden=True)
    assert {path: each for path, each in after.items() if "app/2.0" not in path} == before
    assert "software/app/2.0/bin/program" in after


def test_a_rollback_whose_files_are_gone_changes_nothing(ebrig, export, site, prefix):
    ebrig("install", export())
    site("remove", "app/1.0")
    shutil.rmtree(next(prefix.glob("software/*~")))
    before = state_of(prefix, with_hidden=True)

    printed = site("rollback")

    assert (printed.code, "is gone" in printed.err, state_of(prefix, with_hidden=True)) == (2, True, before)


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_removal_takes_software_modules_links_and_aliases(ebrig, run, export, here, prefix, is_staged):
    modules = run.app.parents[2] / "modules"
    (modules / "bio/app").mkdir(parents=True)
    (modules / "bio/app/1.0.lua").symlink_to(prefix / "modules/all/app/1.0.lua")
    (modules / "all/app/default").symlink_to("1.0.lua")
    write(modules / "all/app/.modulerc.lua", 'module_version("app/1.0", "1")\n')
    ebrig("install", export(), *["--root", "stage"] * is_staged)
    prefix = here / f"stage{prefix}" if is_staged else prefix
    before = state_of(prefix)

    needed, unknown, unasked = (ebrig("site", "remove", prefix, n) for n in ("lib/1.0", "ap/1.0", "app/1.0"))
    assert ({needed.code, unknown.code, unasked.code}, state_of(prefix)) == ({2}, before)
    assert ("app/1.0 needs lib/1.0" in needed.err, "Did you mean 'app/1.0'" in unknown.err) == (True, True)
    assert ebrig("site", "remove", prefix, "app/1.0", "--yes").code == 0

    assert state_of(prefix) == {path: each for path, each in before.items() if "/app" not in path}
    assert (ebrig("site", "rollback", prefix, "--yes").code, state_of(prefix, True)) == (0, before)


def test_a_removal_leaves_the_aliases_of_other_versions(site, prefix):
    guarded = (
        'if {{"Java/{0}" eq [module-info version Java/{0}]}} {{\n    module-version Java/{0}.0 {0}\n}}\n'
    )
    for version in ("11.0", "17.0"):
        by_plain_eb(prefix, "Java", version)
    write(
        shared := prefix / "modules/all/Java/.modulerc", f"#%Module\n{guarded.format(11)}{guarded.format(17)}"
    )
    write(shared.with_name(".version"), "#%Module\nset ModulesVersion 11.0\n")

    assert site("remove", "Java/11.0").code == 0

    assert shared.read_text() == f"#%Module\n{guarded.format(17)}"
    assert (shared.with_name(".version").exists(), (prefix / "software/Java/11.0").exists()) == (False, False)


def test_a_removal_leaves_the_sites_files_for_the_next_install(ebrig, run, export, site, prefix):
    (run.app / "bin").chmod(0o750)
    ebrig("install", bundle := export())
    write(prefix / APP / "bin/license.dat", "ours")
    write(prefix / APP / "__pycache__/m.cpython-311.pyc", "")
    first_time = (prefix / APP / "done").stat().st_mtime

    assert f"{APP}/bin/license.dat" in site("remove", "app/1.0").out
    site("rollback", "--forget")

    left = {path: mode & 0o777 for path, (mode, _) in state_of(prefix / APP).items()}
    assert left == {"bin": 0o750, "bin/license.dat": 0o755}
    write(run.app / "done", "app/1.1")
    assert ebrig("install", export("second.tar.zst")).code == 0
    assert (prefix / APP / "bin/license.dat").read_text() == "ours"
    assert ((prefix / APP / "done").stat().st_mtime > first_time, ebrig("install", bundle).code) == (True, 2)


def test_a_removal_takes_only_what_is_shown_to_be_the_modules(site, prefix, tmp_path):
    outside = by_plain_eb(prefix, "outside", root=tmp_path / "outside")
    shared = by_plain_eb(prefix, "twin", root=by_plain_eb(prefix, "shared"))
    shutil.rmtree((by_hand := by_plain_eb(prefix, "by-hand")) / "easybuild")
    write(added := by_plain_eb(prefix, "plain") / "license.dat", "ours")
    os.utime(added, (added.stat().st_mtime + 60,) * 2)
    (prefix / "software/linked").symlink_to(tmp_path)
    by_plain_eb(prefix, "linked", root=prefix / "software/linked/behind")

    assert site("remove", *(f"{n}/1.0" for n in ("outside", "twin", "by-hand", "plain", "linked"))).code == 0
    site("rollback", "--forget")

    assert os.listdir(prefix / "modules/all") == ["shared"]
    assert all((each / "bin/program").exists() for each in (outside, shared, by_hand, tmp_path / "behind"))
    assert os.listdir(added.parent) == ["license.dat"]


@pytest.mark.parametrize("suffix", [".lua", ""])
def test_a_removal_sees_who_loads_a_link_to_the_module(site, prefix, suffix):
    root = by_plain_eb(prefix, "Java", "11.0")
    if not suffix:
        (prefix / "modules/all/Java/11.0.lua").unlink()
        write(prefix / "modules/all/Java/11.0", f"#%Module\nset root {root}\n")
    (prefix / f"modules/all/Java/11{suffix}").symlink_to(f"11.0{suffix}")
    (prefix / f"modules/all/Java/lts{suffix}").symlink_to(prefix / f"modules/all/Java/11{suffix}")
    by_plain_eb(prefix, "tool", needs=["Java/lts"])

    refused = site("remove", "Java/11.0")

    assert (refused.code, "tool/1.0 needs Java/11.0" in refused.err) == (2, True)
    assert (site("remove", "Java/11.0", "tool/1.0").code, state_of(prefix / "modules/all")) == (0, {})


def test_software_that_another_module_reaches_through_a_link_stays(ebrig, export, site, prefix):
    ebrig("install", export())
    (prefix / "software/app/latest").symlink_to("1.0")
    write(prefix / "modules/all/app/latest.lua", f'local root = "{prefix}/software/app/latest"')

    refused = site("rollback")
    assert (refused.code, "app/latest needs" in refused.err) == (2, True)
    assert "other modules use it" in site("remove", "app/1.0").out

    assert (prefix / "software/app/latest/bin/app").exists()


def test_aliases_at_the_top_of_a_module_path_count(site, prefix):
    by_plain_eb(prefix, "Core/Java", "11.0")
    by_plain_eb(prefix, "Core/tool", needs=["Java/11"])
    other = 'module_version("zlib/1.3", "default")\n'
    write(shared := prefix / "modules/all/Core/.modulerc.lua", f'module_version("Java/11.0", "11")\n{other}')

    assert site("remove", "Java/11.0").code == 2
    assert (site("remove", "Java/11.0", "tool/1.0").code, shared.read_text()) == (0, other)


def test_a_module_whose_software_is_gone_is_removed_with_its_record(ebrig, export, site, prefix):
    ebrig("install", export())
    shutil.rmtree(prefix / APP)

    assert site("remove", "app/1.0").code == 0

    assert [path for path in state_of(prefix) if "/app" in path] == []


def test_a_rollback_does_not_take_a_wrong_folder_for_one_without_dependants(ebrig, run, export, site, prefix):
    for number, node in enumerate(run.nodes):
        (run.folder / "trees" / node.name / "modules/all").rename(
            run.folder / "trees" / node.name / "modules/own"
        )
        run.nodes[number] = node.replace(module_file=f"modules/own/{node.module}")
    assert ebrig("install", export()).code == 0
    write(prefix / "modules/own/tool/1.0.lua", 'load("lib/1.0")')

    unnamed, named = site("rollback"), site("rollback", "--stack-module-path", "modules/own")

    assert (unnamed.code, "--stack-module-path" in unnamed.err) == (2, True)
    assert (named.code, "tool/1.0 needs lib/1.0" in named.err) == (2, True)


def test_the_same_files_from_another_commit_update_only_the_record(ebrig, run, export, site, prefix):
    def listed():
        return json.loads(ebrig("site", "list", prefix, "--json").out)["modules"][0]

    run.nodes[1] = run.nodes[1].replace(commit="a" * 40, edited=True)
    ebrig("install", export())
    first, file = listed(), (prefix / APP / "done").stat()
    run.nodes[1] = run.nodes[1].replace(commit="b" * 40, edited=False)
    second = export("second.tar.zst")

    assert "Update the record of: app/1.0\n" in ebrig("install", second, "--dry-run").out
    assert "only their records were updated" in ebrig("install", second).out
    assert "Nothing to do" in ebrig("install", second).out

    assert listed() == first | {"commit": "b" * 40, "edited": False}
    assert ((prefix / APP / "done").stat().st_ino, ebrig("site", "status", prefix).code) == (file.st_ino, 0)
    assert (site("rollback").code, listed()) == (0, first)


@pytest.fixture
def alias(export, here, prefix):
    """A function that exports the alias Java/11 alone, as a ModuleRC easyconfig makes it."""
    for version in ("11.1", "11.2"):
        by_plain_eb(prefix, "Java", version)

    def alias(version):
        run = LaidOutRun(here / version, prefix)
        root = run.add("Java", "11", files={"easybuild/Java-11.eb": ""})
        (root / "done").unlink()
        (module := root.parents[2] / "modules/all/Java/11.lua").unlink()
        write(module.with_name(".modulerc.lua"), f'module_version("Java/{version}", "11")\n')
        return export(f"{version}.tar.zst", source=run)

    return alias


def test_a_rollback_keeps_an_alias_that_a_module_needs(ebrig, alias, site, prefix):
    assert ebrig("install", alias("11.1")).code == 0
    by_plain_eb(prefix, "tool", needs=["Java/11"])

    refused = site("rollback")

    assert (refused.code, "tool/1.0 needs Java/11\n" in refused.err) == (2, True)
    assert "tool/1.0  Java/11\n" in ebrig("site", "uses", prefix, "Java/11").out
    assert "alias of Java/11.1" in site("remove", "Java/11").err
    assert site("remove", "Java/11.1", "tool/1.0").code == 0
    assert [path for path in state_of(prefix) if "11" in path and "11.2" not in path] == []


def test_an_alias_moves_with_force_and_can_move_back(ebrig, alias, site, prefix):
    first, second, shared = alias("11.1"), alias("11.2"), prefix / "modules/all/Java/.modulerc.lua"
    ebrig("install", first)
    by_plain_eb(prefix, "tool", needs=["Java/11"])
    before = shared.read_text()

    planned = json.loads(ebrig("install", second, "--dry-run", "--json").out)

    assert (planned["changes"]["replaced"], planned["dependants"]) == (["Java/11"], ["tool/1.0"])
    assert (ebrig("install", second).code, shared.read_text()) == (2, before)
    for going_back in (["site", "rollback", prefix, "--yes"], ["install", first, "--force"]):
        assert ebrig("install", second, "--force").code == 0
        assert shared.read_text() == before.replace("11.1", "11.2")
        assert (ebrig(*going_back).code, shared.read_text()) == (0, before)
