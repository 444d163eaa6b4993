"""A module file and its translation do the same, under the real Lmod."""

import subprocess

import pytest

from ebrig.bundle import modulefiles
from tests.support.bundles import LMOD, write
from tests.support.modules import LIBRARY, LUA, TCL, environment_after

needs_lmod = pytest.mark.skipif(not LMOD.exists(), reason="Lmod is not installed.")


@needs_lmod
@pytest.mark.parametrize(("path", "text"), [("1.0.lua", LUA), ("1.0", TCL)])
def test_a_translation_sets_the_same_variables(here, path, text):
    files, lacking = modulefiles.in_both_languages(path, text.encode())
    seen = []
    for name, content in files.items():
        write(here / f"modules/app/{name}", content)
        write(here / "modules/lib/1.0", LIBRARY)
        script = environment_after(LMOD, here / "modules")
        seen.append(
            subprocess.run(["env", "-i", "bash", "-c", script], capture_output=True, text=True).stdout
        )
        (here / f"modules/app/{name}").unlink()

    assert (sorted(files), lacking) == (["1.0", "1.0.lua"], [])
    assert len({each.replace("Ã©", "é") for each in seen}) == 1, seen  # Lmod reads any Tcl as Latin-1
    assert 'T_TEXT=$HOME [exec touch ran] {a "b" \\ ' in seen[0] and "T_FROM=/lib-root/x" in seen[0]
    assert not (here / "ran").exists()
    assert b"depends-on" not in files["1.0"]


def test_lua_that_tcl_cannot_say_is_named_and_the_rest_kept():
    loop = 'for i = 1, 3 do\n  if i then setenv("A", i) end\nend'
    text = f'local x = capture("date \\\\")\n{loop}\nsetenv("B", x)\nsetenv("C", "kept")\n'

    files, lacking = modulefiles.in_both_languages("1.0.lua", text.encode())

    assert lacking == ['local x = capture("date \\\\")', loop, 'setenv("B", x)']
    assert [line for line in files["1.0"].splitlines() if not line.startswith(b"#")] == [b"setenv C kept"]


def test_tcl_that_lua_cannot_say_stays_alone():
    text = b"#%Module\nforeach name {A B} { setenv $name 1 }\n"

    assert modulefiles.in_both_languages("1.0", text) == ({"1.0": text}, [])


@pytest.mark.parametrize(("path", "text"), [("1.0.lua", LUA), ("1.0", TCL)])
def test_what_a_module_loads_and_adds_is_read_without_running_it(here, path, text):
    write(here / path, text)

    facts = modulefiles.facts_at(here / "1.0")

    assert facts == modulefiles.Facts("/apps/app", ["lib/1.0"], ["/apps/app/lib64", "/apps/app/lib"])


@pytest.mark.parametrize(("path", "text"), [("1.0.lua", LUA), ("1.0", TCL)])
def test_a_module_that_is_cut_anywhere_is_still_packed(path, text):
    for size in range(len(text)):
        assert path in modulefiles.in_both_languages(path, text[:size].encode())[0]
