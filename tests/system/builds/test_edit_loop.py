"""After a failure: --resume, --ccache, and a patch from the shell."""

import pytest

from tests.support.projects import archive

# Each run of a step or command leaves its name.
COUNTING = {"build": "echo build >> /gate/runs", "install": "echo install >> /gate/runs"}
SCRIPT = """
from easybuild.framework.extensioneasyblock import ExtensionEasyBlock
from easybuild.tools import run
class Script(ExtensionEasyBlock):
    def install_extension(self):
        getattr(run, "run_shell_cmd", run.run_cmd)(self.options["buildopts"])
    run = install_extension
"""


def runs(project):
    path = project.folder / "gate/runs"
    names = path.read_text().split()
    path.write_text("")
    return names


def resumed(project, earlier, *arguments):
    return project.build(f"--resume={earlier.directory}", *arguments)


def why(result):
    return next(finding["message"] for finding in result.report["findings"] if finding["kind"] == "resume")


def test_a_build_goes_on_through_its_extensions_commands_and_sanity_check(project, release):
    project.write("script.py", SCRIPT)
    arguments = [
        "app-1.0.eb",
        *project.gate()[0],
        "--easybuild",
        release,
        "--",
        "--include-easyblocks=script.py",
    ]

    def write(second="true", command="true", check="true", **more):
        scripts = {"one": "true", "two": second}
        parts = [
            (
                name,
                "1",
                {"nosource": True, "modulename": False, "buildopts": f"echo {name} >> /gate/runs; {end}"},
            )
            for name, end in scripts.items()
        ]
        after = {"postinstallcmds": ["echo first >> /gate/runs", command], "sanity_check_commands": [check]}
        project.software("app", exts_list=parts, exts_defaultclass="Script", **COUNTING, **after, **more)

    write("false", "false", "false")
    first = project.build(*arguments).assert_status("failed")
    assert runs(project) == ["build", "install", "one", "two"]

    write("true", "false", "false")
    second = resumed(project, first, *arguments).assert_status("failed")
    assert (second.build("app")["resumed_from"], runs(project)) == ("extensions", ["two", "first"])

    write(check="false")
    third = resumed(project, second, *arguments).assert_status("failed")
    assert (third.build("app")["resumed_from"], runs(project)) == ("postproc", [])

    write()
    last = resumed(project, third, *arguments).assert_status("partial")
    assert (last.build("app")["resumed_from"], runs(project)) == ("sanitycheck", [])
    assert last.installed("app", "done") == "app 1.0\n"
    assert project.ebrig("cache", "list", "--json").json == []

    write(**{"buildopts" if release < "5" else "build_opts": "V=1"})
    again = resumed(project, third, *arguments).assert_status("success")
    assert (again.build("app")["resumed_from"], runs(project)[0]) == (None, "build")
    assert "buildopts has changed" in why(again)


SOURCES = {
    "ConfigureMake": {
        "configure": '#!/bin/sh\necho "PREFIX = ${1#--prefix=}" > prefix.mk\n',
        "Makefile": "include prefix.mk\nmade:\n\techo build >> /gate/runs; touch made\n"
        "test:\n\ttest -f made -a $$GOOD = 1\ninstall:\n\tcp made $(PREFIX)\n",
    },
    "CMakeMake": {
        "a.c": "int main(void) { return 0; }\n",
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(app C)\nenable_testing()\n"
        "add_executable(made a.c)\n"
        'add_custom_command(TARGET made COMMAND sh -c "echo build >> /gate/runs" VERBATIM)\n'
        'add_test(good sh -c "test $GOOD = 1")\ninstall(TARGETS made DESTINATION .)\n',
    },
    "PythonPackage": {
        "app.py": "",
        "setup.py": "import setuptools\nsetuptools.setup(name='app', version='1.0', py_modules=['app'], "
        "data_files=[('', ['made'])])\n",
    },
}
PARAMETERS = {
    "ConfigureMake": {"runtest": "test"},
    "CMakeMake": {"runtest": "test", "osdependencies": ["cmake"]},
    "PythonPackage": {
        "runtest": "sh -c '%(python)s -V && test -f made -a $GOOD = 1'",
        "buildcmd": "echo build >> /gate/runs; touch made",
        "osdependencies": ["python-is-python3", "python3-wheel"],
        "sanity_pip_check": False,
        "use_pip": True,
    },
}


@pytest.mark.parametrize(
    "easyblock",
    [name if name == "ConfigureMake" else pytest.param(name, marks=pytest.mark.slow) for name in SOURCES],
)
def test_a_build_goes_on_from_its_tests(project, release, easyblock):
    project.write("app.tar", archive(SOURCES[easyblock]))
    given = {
        "easyblock": easyblock,
        "sources": ["app.tar"],
        "sanity_check_paths": {"files": ["made"], "dirs": []},
    }
    arguments = ["app-1.0.eb", *project.gate()[0], "--easybuild", release]
    project.easyconfig("app", pretestopts="GOOD=0 ", **given, **PARAMETERS[easyblock])
    first = project.build(*arguments).assert_status("failed")
    assert (first.build("app")["failed_step"], runs(project)) == ("test", ["build"])

    project.easyconfig("app", pretestopts="GOOD=1 ", **given, **PARAMETERS[easyblock])
    second = resumed(project, first, *arguments)

    assert (second.build("app")["resumed_from"], runs(project)) == ("test", []), second
    second.assert_status("partial")


@pytest.mark.slow
def test_an_edit_in_the_shell_becomes_a_patch_and_only_its_file_is_compiled_again(project, release):
    files = {
        "main.c": "int answer(void);\nint main(void) { return answer(); }\n",
        "answer.c": "int answer(void) { return 1; }\n",
    }
    given = {
        "files": files,
        "build": "cc -c main.c; gcc -c answer.c; gcc -o app main.o answer.o",
        "install": 'mkdir "$PREFIX/bin"; cp app "$PREFIX/bin"',
        "sanity_check_commands": ["app"],
    }
    arguments = [project.software("app", **given), "--ccache", "--easybuild", release]
    first = project.build(*arguments).assert_status("failed")
    assert first.build("app")["ccache"] == {"hits": 0, "misses": 2}

    commands = "command -v app; module -t list 2>&1; eb --version; cd /ebrig/work/build/*/*/*/source"
    shell = project.ebrig(
        "shell", first.directory, "--patch=fix.patch", "-c", f"{commands}; sed -i s/1/0/ answer.c; make"
    )
    assert shell.code == 0, shell
    assert shell.stdout.split("\n")[:2] == ["/opt/easybuild/software/app/1.0/bin/app", "app/1.0"]
    assert f"This is EasyBuild {release}" in shell.stdout

    project.software("app", patches=["fix.patch"], **given)
    second = resumed(project, first, *arguments).assert_status("success")
    assert "was changed in ebrig shell" in why(second)
    assert second.build("app")["ccache"] == {"hits": 1, "misses": 1}
    assert project.ebrig("cache", "list", "--json").json == []  # no dependency may come from a compiler cache

    # The image with ccache is at hand, so this costs nothing.
    plain = project.build(project.software("other", build="exit 1"), "--easybuild", release)
    assert (
        project.ebrig("shell", "--packages", "ccache", plain.directory, "-c", "command -v ccache").code == 0
    )


@pytest.mark.slow
def test_a_python_bundle_goes_on_with_a_mended_and_an_added_extension(project, release):
    def write(*names, broken=False):
        for name in names:
            setup = f"open('/gate/runs', 'a').write('{name} ')\nassert not {broken and name == 'two'}\n"
            setup += (
                f"import setuptools\nsetuptools.setup(name='{name}', version='1', py_modules=['{name}'])\n"
            )
            project.write(f"{name}-1.tar", archive({"setup.py": setup, f"{name}.py": ""}))
        project.easyconfig(
            "app",
            easyblock="PythonBundle",
            exts_list=[(name, "1", {"source_tmpl": f"{name}-1.tar"}) for name in names],
            osdependencies=PARAMETERS["PythonPackage"]["osdependencies"],
            sanity_check_paths={"files": [], "dirs": ["lib/python3.11/site-packages"]},
            allow_system_deps=[("Python", "3.11.2")],
            sanity_pip_check=False,
            use_pip=True,
        )

    arguments = ["app-1.0.eb", *project.gate()[0], "--easybuild", release]
    write("one", "two", broken=True)
    first = project.build(*arguments).assert_status("failed")
    assert set(runs(project)) == {"one", "two"}, first

    write("one", "added", "two")
    second = resumed(project, first, *arguments)

    assert (second.build("app")["resumed_from"], set(runs(project))) == ("extensions", {"added", "two"}), (
        second
    )
    checked = " ".join(second.assert_status("partial").build("app")["sanity_commands"])
    assert all(f"import {name}" in checked for name in ("one", "added", "two"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "python", [[], ["--python=2.7", "--easybuild=4.9.4", "--os=debian-11"]], ids=["3", "2"]
)
def test_a_build_of_several_iterations_goes_on_in_its_last(project, python):
    project.name_the_bases("debian-11", "debian-12")
    arguments = ["app-1.0.eb", *project.gate()[0], "--os=debian-12", *python]
    given = {"buildopts": ["N=1", "N=2"], "build": 'echo "build$N" >> /gate/runs; echo "$N" > made'}
    given |= {
        "test": 'test "$(cat made)" = 1 -o /gate/open -nt /gate/shut',
        "install": 'cp made "$PREFIX/$(cat made)"',
    }
    project.software("app", **given)
    first = project.build(*arguments, system=None).assert_status("failed")
    assert runs(project) == ["build1", "build2"]

    project.write("gate/open", "")
    second = project.build(f"--resume={first.directory}", *arguments, system=None)

    assert (second.build("app")["resumed_from"], runs(project)) == ("test", []), second
    assert [second.installed("app", name) for name in "12"] == ["1\n", "2\n"]


@pytest.mark.slow
def test_what_was_resumed_serves_the_next_resumed_run_too(project):
    def write(lib, app):
        project.software("lib", sanity_check_commands=[lib], build=COUNTING["build"])
        project.software("app", sanity_check_commands=[app], dependencies=[("lib", "1.0")])

    arguments = ["app-1.0.eb", *project.gate()[0]]
    write("false", "false")
    first = project.build(*arguments).assert_status("failed")
    write("true", "false")
    second = resumed(project, first, *arguments).assert_status("failed")
    write("true", "true")

    third = resumed(project, second, *arguments).assert_status("partial")

    assert (third.build("app")["resumed_from"], runs(project)) == ("sanitycheck", ["build"])
    assert project.ebrig("cache", "list", "--json").json == []


@pytest.mark.slow
def test_an_edit_in_a_writable_mount_starts_the_build_again(project):
    arguments = [project.software("app", test="false", **COUNTING), *project.gate()[0]]
    first = project.build(*arguments).assert_status("failed")
    project.write("gate/config", "new")
    project.software("app", test="false", runtest=False, **COUNTING)

    assert "the mount /gate changed" in why(resumed(project, first, *arguments).assert_status("success"))
