"""Licence files in the home directory, and a site's own names for logs."""

import gzip
import json

import pytest

from tests.support.bundles import members_of
from tests.support.projects import Project, archive
from tests.support.rigs import Rig

LICENSED = """
license_file = HOME + '/licenses/%(name)s.lic'
postinstallcmds = ['cp ' + license_file + ' %(installdir)s/copy']
modextravars = {'LICENCE': license_file}
"""


def at_home(project):
    """The variables of a user whose home is a folder of the project."""
    return {"env": {"HOME": str(project.folder / "home")}}


def test_a_licence_in_the_home_is_a_blocker_until_its_folder_is_mounted(some_project, release):
    project, home = some_project, some_project.folder / "home"
    options = [project.software("app", extra=LICENSED), "--easybuild", release]
    (home / "licenses").mkdir(parents=True)

    lacking = project.plan(*options, "--mount=~/licenses", **at_home(project))
    project.write("home/licenses/app.lic", "the key").chmod(0o600)
    blocked = project.build(*options, **at_home(project)).assert_status("failed")
    built = project.build(*options, "--mount=~/licenses", **at_home(project)).assert_status("success")

    assert f"{home}/licenses/app.lic does not exist" in lacking.json["findings"][0]["message"]
    assert (blocked.cause["kind"], blocked.build("app")["steps"]) == ("licence", [])
    assert f"--mount {home}/licenses" in blocked.cause["advice"]
    assert built.installed("app", "copy") == "the key"
    assert f'"{home}/licenses/app.lic"' in built.read("trees/app-1.0/modules/all/app/1.0.lua")


def test_only_an_easyconfig_that_names_the_home_has_it_in_its_key(project):
    named = project.software("named", extra="import os\nmodextravars = {'OURS': os.getenv('HOME')}\n")
    plain = project.software("plain", extra="# HOME\n", preconfigopts="export HOME=/tmp && ")
    built = project.build(named, plain).assert_status("success")

    builds = project.plan(named, plain, "--reuse", **at_home(project)).json["builds"]

    assert f'"{project.rig.home}"' in built.read("trees/named-1.0/modules/all/named/1.0.lua")
    assert [each["cached"] for each in builds] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["docker-root", "podman-root"])
def test_a_mount_below_the_closed_home_of_root_can_be_read(rig, folder):
    project = Project(folder, Rig(rig))
    project.write("licenses/app.lic", "the key").chmod(0o600)
    app = project.software("app", extra=LICENSED.replace("HOME", "'/root'"))

    built = project.build(app, "--mount=licenses:/root/licenses", umask=0o077).assert_status("success")

    assert built.installed("app", "copy") == "the key"


@pytest.mark.slow
def test_upstreams_gurobi_gets_its_licence_and_imkl_needs_none(project):
    names = ["grbprobe", "grbtune", "gurobi_cl", "gurobi.sh"]
    files = {f"bin/{name}": "#!/bin/sh\n" for name in names} | {"matlab/file": "", "lib/file": ""}
    makefile = "all:\n\ttouch libgurobi_c++.a\nclean:\n\trm libgurobi_c++.a\n"
    files = {f"linux64/{name}": text for name, text in (files | {"src/build/Makefile": makefile}).items()}
    project.write("sources/gurobi9.1.2_linux64.tar.gz", gzip.compress(archive(files)))
    project.write("home/licenses/Gurobi/gurobi.lic", "the key")
    options = ["Gurobi-9.1.2.eb", "--sources=sources"]

    planned = project.plan(*options, "imkl-2020.0.166-gompi-2025b.eb", **at_home(project)).json
    built = project.build(*options, "--mount=~/licenses", "--", "--ignore-checksums", **at_home(project))

    assert [each["easyconfig"] for each in planned["findings"] if each["kind"] == "licence"] == options[:1]
    assert built.assert_status("partial").installed("Gurobi", "gurobi.lic") == "the key"


@pytest.mark.parametrize(
    "words",
    [
        ["--logfile-format=records,%(name)s-%(time)s.txt"],
        *(
            pytest.param(words, marks=pytest.mark.slow)
            for words in (
                ["--logfile-format=easybuild,site-%(name)s-%(time)s.log", "--zip-logs=gzip"],
                ["--logfile-format=share/logs,%(time)s", "--read-only-installdir"],
                ["--logfile-format=../../../logs,%(name)s-%(time)s.log"],
            )
        ),
    ],
)
def test_logs_under_a_sites_own_names_stay_out_of_bundles_and_hashes(project, words, release):
    project.software("lib", build="echo $SITE_TOKEN", install='touch "$PREFIX/own.txt"')
    app = project.software("app", dependencies=[("lib", "1.0")])
    options = [app, "--easybuild", release, "--env=SITE_TOKEN=very-secret-1", "--", *words]

    runs = [each.build(*options).assert_status("success") for each in (project, project.on_a_new_host())]
    assert project.ebrig("export", runs[0].directory, "-o", "app.tar.zst").code == 0

    first, second = (json.loads(run.read("lock.json")) for run in runs)
    assert first == second
    packed = members_of(project.folder / "app.tar.zst")
    files = {name.rpartition("/")[2] for name, (header, _) in packed.items() if header.isfile()}
    assert {name for name in files if not name.endswith((".json", ".eb", ".lua"))} == {
        *("done", "own.txt", "SHA256SUMS")
    }
    kept = [path for path in (project.rig.cache / "builds").glob("lib-*/tree/**/*") if path.is_file()]
    texts = [
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in kept
    ]
    assert any(b"*" * len("very-secret-1") in text for text in texts)
    assert not any(b"very-secret-1" in text for text in texts)
