"""One container for each easyconfig must give what one EasyBuild session would, on a stand-in toolchain."""

import json

import pytest

from tests.support.projects import sha256

CORE = {"name": "GCCcore", "version": "12.9.0"}
GCC = {"name": "GCC", "version": "12.9.0"}
GOMPI = {"name": "gompi", "version": "2099a"}


def add_compilers(project):
    """They wrap the image's own. binutils exists twice, one version's path being the start of the other's."""
    project.software("binutils", "2.99", moduleclass="tools")
    project.software("GCCcore", "12.9.0", builddependencies=[("binutils", "2.99")], moduleclass="compiler")
    project.software("binutils", "2.99", toolchain=CORE, builddependencies=[("binutils", "2.99", "", True)])
    dependencies = [("GCCcore", "12.9.0"), ("binutils", "2.99", "", ("GCCcore", "12.9.0"))]
    project.easyconfig("GCC", "12.9.0", dependencies=dependencies, moduleclass="compiler")


def add_mpi(project):
    wrappers = """
        mkdir "$PREFIX/bin" "$PREFIX/lib" "$PREFIX/include"
        for name in mpicc mpicxx mpifort mpif77 mpif90; do
            printf '#!/bin/sh\\nexec gcc -DWITH_MPI "$@"\\n' > "$PREFIX/bin/$name"
            chmod +x "$PREFIX/bin/$name"
        done
    """
    project.software("OpenMPI", "4.9.0", toolchain=GCC, install=wrappers, moduleclass="mpi")
    dependencies = [("GCC", "12.9.0"), ("OpenMPI", "4.9.0", "", ("GCC", "12.9.0"))]
    project.easyconfig(
        "gompi", "2099a", easyblock="Toolchain", dependencies=dependencies, moduleclass="toolchain"
    )


def add_library(project, name, code, link="", **parameters):
    build = f"$CC $CFLAGS -shared -fPIC -o lib{name}.so code.c {link}"
    install = f'mkdir "$PREFIX/lib"; cp lib{name}.so "$PREFIX/lib"'
    project.software(name, build=build, install=install, files={"code.c": code}, toolchain=CORE, **parameters)


@pytest.mark.parametrize("scheme", [pytest.param("EasyBuildMNS", marks=pytest.mark.slow), "HierarchicalMNS"])
def test_a_compiler_and_mpi_hierarchy(project, release, scheme):
    add_compilers(project)
    add_mpi(project)
    add_library(project, "inner", "int inner(void) { return 40; }")
    # It links to what it declares only as a build dependency.
    link = "-L$EBROOTINNER/lib -Wl,-rpath,$EBROOTINNER/lib -linner"
    code = "int inner(void); int outer(void) { return inner() + 2; }"
    add_library(project, "outer", code, link, builddependencies=[("inner", "1.0")])
    main = '#include <stdio.h>\nint outer(void);\nint main(void) { printf("%d %d", outer(), WITH_MPI); }'
    app = project.software(
        "app",
        toolchain=GOMPI,
        toolchainopts={"usempi": True},
        dependencies=[("outer", "1.0")],  # found only under a subtoolchain
        files={"main.c": main},
        build="$CC -o app main.c $LDFLAGS -louter",
        install='./app > "$PREFIX/answer"',
    )

    result = project.build(app, "--easybuild", release, "--", f"--module-naming-scheme={scheme}")

    assert result.assert_status("success").installed("app", "answer") == "42 1"
    assert (result.report["succeeded"], result.report["total"]) == (9, 9)
    flat = scheme == "EasyBuildMNS"
    module = "app/1.0-gompi-2099a" if flat else "MPI/GCC/12.9.0/OpenMPI/4.9.0/app/1.0"
    tree = result.directory / result.build("app")["tree"]
    modules = [path for path in (tree / "modules/all").rglob("*") if not path.is_dir()]
    assert modules == [tree / f"modules/all/{module}.lua"]
    assert [path.name for path in (tree / "software").iterdir()] == ["app"]
    edges = json.loads(result.read("plan.json"))["nodes"][-1]["dependencies"]
    assert ("gompi/2099a" if flat else "Core/gompi/2099a") in edges


@pytest.mark.slow
@pytest.mark.parametrize("system", ["debian-11", "debian-12"])
def test_two_aliases_of_one_name_share_their_modulerc(project, release, system):
    for alias, version in (("8", "8.4"), ("11", "11.2")):
        project.software("Jvm", version)
        project.easyconfig("Jvm", alias, easyblock="ModuleRC", dependencies=[("Jvm", version)])
    project.software("old", builddependencies=[("Jvm", "8")], install='cp $EBROOTJVM/done "$PREFIX/jvm"')
    install = 'cat $EBROOTOLD/jvm $EBROOTJVM/done > "$PREFIX/both"\n'
    install += 'cat /opt/*/modules/all/Jvm/.modulerc* > "$PREFIX/rc"'
    app = project.software("app", dependencies=[("old", "1.0"), ("Jvm", "11")], install=install)

    result = project.build(app, "--easybuild", release, system=system).assert_status("success")

    assert result.installed("app", "both") == "Jvm 8.4\nJvm 11.2\n"
    assert all(version in result.installed("app", "rc") for version in ("Jvm/8.4", "Jvm/11.2"))


@pytest.mark.slow
def test_a_hidden_dependency_and_its_visible_twin(project, release):
    project.software("lib")
    project.software("shy", dependencies=[("lib", "1.0")], hiddendependencies=[("lib", "1.0")])
    project.software("open", builddependencies=[("lib", "1.0")])
    dependencies = [("shy", "1.0"), ("open", "1.0")]
    app = project.software("app", dependencies=dependencies, install='cp $EBROOTLIB/done "$PREFIX/lib-seen"')

    result = project.build(app, "--easybuild", release).assert_status("success")

    modules = [build["module"] for build in result.report["builds"]]
    assert modules == ["lib/.1.0", "shy/1.0", "lib/1.0", "open/1.0", "app/1.0"]
    assert result.installed("app", "lib-seen") == "lib 1.0\n"


def test_hiding_and_filtering_reach_planning_and_every_build(project, release):
    project.software("lib")
    project.software("middle", dependencies=[("lib", "1.0"), ("unwanted", "1.0")])
    app = project.software("app", dependencies=[("middle", "1.0")])

    result = project.build(app, "--easybuild", release, "--", "--hide-deps=lib", "--filter-deps", "unwanted")

    builds = result.assert_status("success").report["builds"]
    assert [build["module"] for build in builds] == ["lib/.1.0", "middle/1.0", "app/1.0"]


@pytest.mark.slow
def test_a_module_whose_name_is_not_its_install_path(project, release):
    renamed = project.software("lib", modaltsoftname="alias")
    app = project.software("app", dependencies=[("lib", "1.0")], install='echo $EBROOTLIB > "$PREFIX/root"')

    result = project.build(app, "--easybuild", release, "--", "--module-naming-scheme=HierarchicalMNS")

    assert result.assert_status("success").build(renamed)["module"] == "Core/alias/1.0"
    assert result.installed("app", "root") == "/opt/easybuild/software/lib/1.0\n"


def test_a_build_that_ends_without_the_planned_module_fails(project):
    hook = "import os\ndef post_module_hook(self):\n    os.remove(self.mod_filepath)\n"
    project.write("hooks.py", hook)

    result = project.build(project.software("app"), "--", "--hooks=hooks.py").assert_status("failed")

    assert "did not write the module app/1.0" in result.cause["message"]


def test_try_options_are_applied_once_and_keep_the_originals_patches(project, release):
    project.write("fix.patch", "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-false\n+true\n")
    project.software("app", "2.0", build="false\n")
    (project.folder / "app-2.0.eb").unlink()
    project.software("base")
    app = project.software(
        "app", sources=["app-%(version)s.tar"], patches=[("fix.patch", 1)], dependencies=[("base", "1.0")]
    )

    results = [
        project.build(app, "--easybuild", release, "--", "--try-software-version=2.0") for _ in range(2)
    ]

    for result, base in zip(results, ["built", "cached"], strict=True):
        assert result.assert_status("success").statuses == {"base-1.0.eb": base, "app-2.0.eb": "built"}
        assert result.installed("app", "done") == "app 2.0\n"
    [saved] = results[0].directory.glob("inputs/generated*/app-2.0.eb")
    assert "2.0" in saved.read_text()
    assert results[0].build("app")["sha256"] == results[1].build("app")["sha256"]


@pytest.mark.slow
def test_trying_another_toolchain_tweaks_dependencies_too(project, release):
    for version in ("12.9.0", "12.10.0"):
        project.software("GCCcore", version, moduleclass="compiler")
    project.software("lib", toolchain=CORE)
    app = project.software("app", toolchain=CORE, dependencies=[("lib", "1.0")])

    result = project.build(app, "--easybuild", release, "--", "--try-toolchain-version=12.10.0")

    modules = [build["module"] for build in result.assert_status("success").report["builds"]]
    assert modules == ["GCCcore/12.10.0", "lib/1.0-GCCcore-12.10.0", "app/1.0-GCCcore-12.10.0"]


def test_an_external_module_must_exist_and_needs_no_easyconfig(project, release):
    project.write("site/vendor/7", "#%Module\nsetenv VENDOR present\n")
    extra = "dependencies = [('vendor/7', EXTERNAL_MODULE)]\n"
    app = project.software("app", extra=extra, install='echo $VENDOR > "$PREFIX/vendor"')

    without = project.build(app, "--easybuild", release).assert_status("failed")
    with_it = project.build(app, "--easybuild", release, "--mount", "site:/site", "--env", "MODULEPATH=/site")

    assert (without.cause["kind"], without.build("app")["steps"]) == ("missing-dependency", [])
    assert "vendor/7" in without.cause["evidence"][0]
    assert with_it.assert_status("success").installed("app", "vendor") == "present\n"


def test_writing_into_a_dependency_fails_and_names_it(project, release):
    project.software("base")
    app = project.software("app", dependencies=[("base", "1.0")], install="touch $EBROOTBASE/plugin")

    result = project.build(app, "--easybuild", release).assert_status("failed")

    assert result.cause["kind"] == "permission"
    assert "its dependency base/1.0" in result.cause["message"]


def test_a_build_sees_only_its_own_dependencies(project):
    other = project.software("other")
    project.software("Py", "2")
    project.software("Py", "3")
    install = 'ls /opt/easybuild/software > "$PREFIX/seen"; echo $EBVERSIONPY >> "$PREFIX/versions"'
    app = project.software("app", multi_deps={"Py": ["3", "2"]}, install=install)

    result = project.build(other, app, "--", "--read-only-installdir").assert_status("success")

    assert result.installed("app", "seen").split() == ["Py", "app"]
    assert result.installed("app", "versions").split() == ["3", "2"]


def test_two_files_for_one_module_are_both_built(project):
    old, new = project.software("app", folder="old"), project.software("app", folder="new", build="false")

    result = project.build(old, new).assert_status("failed")

    assert [build["status"] for build in result.report["builds"]] == ["built", "failed"]


@pytest.mark.slow
def test_a_dataset_and_a_dependency_of_fetching_arrive_whole(project):
    content = b"\n" * 20_000_000
    project.write("large.bin", content)
    project.software("fetcher")
    checks = {"files": ["large.bin"], "dirs": []}
    sources = [{"filename": "large.bin", "extract_cmd": "cp %s ."}]
    project.easyconfig("table", easyblock="Dataset", data_sources=sources, sanity_check_paths=checks)
    install = 'sha256sum < $EBROOTTABLE/large.bin > "$PREFIX/sum"'
    app = project.software(
        "app", dependencies=[("table", "1.0")], source_deps=[("fetcher", "1.0")], install=install
    )

    result = project.build(app).assert_status("success")

    assert result.installed("app", "sum").split()[0] == sha256(content)
    assert not list(result.directory.glob("trees/app-1.0/*/table"))
