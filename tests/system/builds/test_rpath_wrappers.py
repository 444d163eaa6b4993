"""The shortcut in the RPATH wrappers gives a compiler exactly what EasyBuild's own wrapper would."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import testbed

# EasyBuild writes its wrappers around a program that prints what it gets: once as it is, once with the agent.
WRITE_WRAPPERS = """
import json, os, sys
from easybuild.base import fancylogger
from easybuild.tools import config
from easybuild.tools.toolchain.toolchain import Toolchain
from agent import rpath
config.init_build_options({"silent": True})
class Compilers(Toolchain):
    def __init__(self):
        self.log = fancylogger.getLogger()
    def compilers(self):
        return ["gcc"], []
    def linkers(self):
        return []
start, found = os.environ["PATH"], []
for prepare, folder in [(lambda: None, None), (rpath.speed_up, None), (lambda: None, sys.argv[1] + "/out")]:
    prepare()
    os.environ["PATH"] = start
    Compilers().prepare_rpath_wrappers([sys.argv[1] + "/build"], ["/opt/app/lib", "$ORIGIN/../lib"], folder)
    found.append(os.environ["PATH"])
print(json.dumps(found))
"""
SHOW = '#!/bin/sh\nprintf "%s\\n" "$PATH" "$@"\n'
ORDINARY = "-O2 -o a.out a.c a.o -lm -c -E -x c c-header -v --version -DA=1 -shared -Wl,-z,now -L -rpath-link"
ODD = [
    "",
    "-DB='b'",
    '-DC="c d"',
    "two  spaces",
    "*.c",
    "é",
    "new\nline",
    "-Xlinker",
    "-Xlinker=x",
    "%s",
    "$HOME",
]
ODD += [
    "--enable-new-dtags",
    "-Wl,--enable-new-dtags",
    "-rpath=/a-rpath=/b",
    "\\",
    "-n",
    "-dumpversion",
    "-V",
]


def command_lines(folder, count):
    chance = random.Random(1)
    made = [
        folder / name
        for name in ("lib", "other/lib64", "build/lib", "cuda/lib64/stubs", "stubs/lib/x", "a b")
    ]
    for path in made:
        path.mkdir(parents=True, exist_ok=True)
    (folder / "link").symlink_to("lib")
    places = [
        *map(str, made),
        f"{folder}/link",
        f"{folder}/lib/",
        f"{folder}/absent",
        "/usr/lib",
        "lib",
        "$ORIGIN",
    ]
    with_places = [flag + place for flag in ("", "-L", "-L", "-Wl,-rpath=", "-rpath=") for place in places]
    for _ in range(count):
        pool = [*ORDINARY.split(), *with_places, *ODD * (chance.random() < 0.3)]
        library_path = ":".join(chance.choices([*places, ""], k=chance.randrange(4)))
        yield chance.choice(["gcc", "ld"]), chance.choices(pool, k=chance.randrange(9)), library_path


@pytest.mark.parametrize("release", ["5.4.1", pytest.param("5.3.1", marks=pytest.mark.slow)])
def test_a_compiler_gets_the_same_arguments_and_an_installed_wrapper_has_no_shortcut(project, release):
    assert project.plan(project.easyconfig("warm"), "--easybuild", release).code == 0
    folder, framework = project.folder, project.rig.cache / "easybuild" / release / "framework"
    for name in ("gcc", "ld"):
        project.write(f"bin/{name}", SHOW).chmod(0o755)
    # Only EasyBuild's own way calls this.
    project.write("bin/date", f"#!/bin/sh\necho >>'{folder}/slow'\n").chmod(0o755)
    variables = {"PATH": f"{folder}/bin:/usr/bin:/bin", "TMPDIR": str(folder / "build"), "LANG": "C.UTF-8"}
    (folder / "build").mkdir()
    paths = f"{framework}:{testbed.CHECKOUT / 'containers'}"
    written = run([sys.executable, "-B", "-c", WRITE_WRAPPERS, folder], variables | {"PYTHONPATH": paths})
    assert written.returncode == 0, written.stderr
    original, shortened, installed = json.loads(written.stdout.splitlines()[-1])

    def seen(path, command, words, library_path):
        result = run([command, *words], variables | {"PATH": path, "LIBRARY_PATH": library_path})
        folders = dict(zip(path.split(":"), original.split(":"), strict=True))
        first, _, rest = result.stdout.partition("\n")
        return result.returncode, [folders.get(each, each) for each in first.split(":")], rest

    took_the_shortcut, count = 0, 250
    for case in command_lines(folder, count):
        expected = seen(original, *case)
        (folder / "slow").unlink()
        assert seen(shortened, *case) == expected, case
        took_the_shortcut += not (folder / "slow").exists()

    assert count * 0.7 < took_the_shortcut < count
    wrappers = [path for each in installed.split(":")[:2] for path in Path(each).iterdir()]
    assert wrappers and not any("ebrig_" in path.read_text() for path in wrappers)


def run(command, environment):
    return subprocess.run(command, env=environment, capture_output=True, text=True, cwd="/")


def test_a_build_links_through_the_shortcut_and_finds_its_library(project, each_release):
    files = {
        "lib.c": "int answer(void) { return 0; }",
        "main.c": "int answer(void); int main(void) { return answer(); }",
    }
    project.software(
        "base",
        files=files,
        install='mkdir "$PREFIX/lib"; gcc -shared -fPIC -o "$PREFIX/lib/libbase.so" lib.c',
    )
    link = 'gcc -c main.c; gcc -o "$PREFIX/main" main.o -lbase; env -u LD_LIBRARY_PATH "$PREFIX/main"\n'
    look = 'cp "$(command -v gcc)" "$PREFIX/wrapper"'
    app = project.software("app", files=files, dependencies=[("base", "1.0")], install=link + look)

    result = project.build(app, "--easybuild", each_release, "--", "--rpath").assert_status("success")

    assert ("ebrig_rpath_arguments" in result.installed("app", "wrapper")) == (each_release != "4.9.4")
