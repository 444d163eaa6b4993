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

    write(buildopts="V=1")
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
        "runtest": "sh -c 'test -f made -a $GOOD = 1'",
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
    assert "answer.c was changed in ebrig shell" in why(second)
    assert second.build("app")["ccache"] == {"hits": 1, "misses": 1}
    assert project.ebrig("cache", "list", "--json").json == []  # no dependency may come from a compiler cache

    # The image with ccache is at hand, so this costs nothing.
    plain = project.build(project.software("other", build="exit 1"), "--easybuild", release)
    assert (
        project.ebrig("shell", "--packages", "ccache", plain.directory, "-c", "command -v ccache").code == 0
    )
