import getpass
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from ebrig.bundle.install.record import Record
from ebrig.core.report import FileHash
from ebrig.site.tree import SiteTree
from tests.support.bundles import LaidOutRun, write

BUNDLE = f"""easyblock = 'PythonBundle'
name = 'app'
checksums = ['{"1" * 64}']
exts_list = [
    ('typing_extensions', '4.9.0', {{'checksums': [{{'typing_extensions-4.9.0.tar.gz': '{"2" * 64}'}}]}}),
    # ('gone', '1', {{'checksums': ['{"3" * 64}']}}),
    ('py-3to2', '1.6-1', {{'checksums': ['{"4" * 64}']}}),
]
"""
EXTENSIONS = 'setenv("EBEXTSLISTAPP", "typing_extensions-4.9.0,py-3to2-1.6-1")'


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "apps"


@pytest.fixture
def run(here, prefix):
    run = LaidOutRun(here / "run", prefix)
    files = {"bin/true": Path("/bin/true").read_bytes(), "lib/libown.so.1": ""}
    run.add("base", files=files, requested=False, commit="c" * 40, edited=True)
    run.builds[0].sources = [FileHash(name="base 1.0.tar", sha256="5" * 64)]
    run.add("app", needs=["base/1.0"], footer=EXTENSIONS, files={"easybuild/app-1.0.eb": BUNDLE})
    run.add("top", needs=["app/1.0"])
    run.add("alone")
    return run


@pytest.fixture
def site(ebrig, run, prefix):
    assert ebrig("export", run.save(), "-o", "all.tar.zst").code == 0
    assert ebrig("install", "all.tar.zst", "--no-host-check").code == 0

    def ask(command, *arguments, at=prefix, code=0):
        printed = ebrig("site", command, at, *arguments, "--json")
        assert printed.code == code, printed
        return {each.pop("module"): each for each in json.loads(printed.out)["modules"]}

    return ask


def as_of_an_earlier_release(record):
    old = ("folders", "links", "files", "modes", "format_version", "time", "built_on", "modules")
    record.write_text(json.dumps({name: json.loads(record.read_text())[name] for name in old}) + "\n")


def test_list_shows_what_install_recorded_and_null_for_the_rest(site, prefix):
    as_of_an_earlier_release(prefix / "software/app/.ebrig.1.0.json")
    (prefix / "software/top/.ebrig.1.0.json").unlink()
    (prefix / "software/alone/.ebrig.1.0.json").write_text("[[[,\n")

    listed = site("list")

    base = listed.pop("base/1.0")
    assert (base["commit"], base["edited"]) == ("c" * 40, True)
    assert base["installed_at"] and base["installed_by"] in (getpass.getuser(), os.environ.get("SUDO_USER"))
    assert {name: set(row.values()) for name, row in listed.items()} == {
        name: {None} for name in ("alone/1.0", "app/1.0", "top/1.0")
    }
    assert "software/app/1.0/done" in Record.beside(prefix / "software/app/1.0").files


@pytest.mark.parametrize("record", ["today's", "earlier", "none"])
@pytest.mark.parametrize(
    ("name", "through"),
    [
        ("BASE", {"app": "base/1.0", "top": "app/1.0"}),
        ("app/1.0", {"top": "app/1.0"}),
        ("typing-extensions", {"app": "the extension typing_extensions 4.9.0", "top": "app/1.0"}),
        ("py-3to2/1.6-1", {"app": "the extension py-3to2 1.6-1", "top": "app/1.0"}),
        ("libc", {"app": "base/1.0", "base": "the library libc.so.6", "top": "app/1.0"}),
        ("libown.so", {"app": "base/1.0", "base": "its own libown.so.1", "top": "app/1.0"}),
        ("libc.so.5", {}),
    ],
)
def test_uses_follows_dependencies_extensions_and_libraries(site, prefix, record, name, through):
    for path in prefix.glob("software/*/.ebrig.*.json") if record != "today's" else ():
        path.unlink() if record == "none" else as_of_an_earlier_release(path)

    assert site("uses", name) == {f"{module}/1.0": {"through": way} for module, way in through.items()}


@pytest.mark.parametrize("of", ["tree", "run"])
def test_the_bill_of_materials_is_valid_and_has_extensions_and_checksums(ebrig, site, run, prefix, of):
    words = ["site", "sbom", prefix] if of == "tree" else ["report", "show", run.folder, "--format=cyclonedx"]

    printed = ebrig(*words)

    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(printed.out) is None
    bom = json.loads(printed.out)
    found = {
        (each["name"], each["version"], each.get("purl")): {
            file["hashes"][0]["content"][0]: file["url"] for file in each.get("externalReferences", [])
        }
        for each in bom["components"]
    }
    assert found == {
        ("base", "1.0", None): {"5": "base%201.0.tar"},
        ("app", "1.0", None): {"1": f"urn:sha256:{'1' * 64}"},
        ("typing_extensions", "4.9.0", "pkg:pypi/typing-extensions@4.9.0"): {
            "2": "typing_extensions-4.9.0.tar.gz"
        },
        ("py-3to2", "1.6-1", "pkg:pypi/py-3to2@1.6-1"): {"4": f"urn:sha256:{'4' * 64}"},
        ("top", "1.0", None): {},
        ("alone", "1.0", None): {},
    }
    needs = {each["ref"]: each.get("dependsOn") for each in bom["dependencies"]}
    assert needs["app/1.0"] == ["app/1.0#py-3to2-1.6-1", "app/1.0#typing_extensions-4.9.0", "base/1.0"]


def test_status_names_the_files_that_differ_from_the_record(site, prefix):
    (prefix / "software/base/1.0/done").write_text("longer than it was")
    shutil.rmtree(prefix / "software/base/1.0/lib")
    write(prefix / "software/app/1.0/licence.dat", "the site's own")
    write(prefix / "modules/all/top/1.0.lua", (prefix / "modules/all/top/1.0.lua").read_text() + "-- more\n")
    disguised = prefix / "software/alone/1.0/done"
    time = disguised.stat().st_mtime
    disguised.write_text(disguised.read_text().upper())
    os.utime(disguised, (time, time))

    quick, thorough = site("status", code=1), site("status", "--hashes", code=1)

    assert {name: row["reason"] for name, row in quick.items() if row["state"] == "modified"} == {
        "base/1.0": "done changed; lib/libown.so.1 is gone",
        "top/1.0": "its module file changed",
    }
    assert thorough["alone/1.0"] == {"state": "modified", "reason": "done changed"}


def test_status_names_a_module_whose_software_is_gone(site, prefix, tmp_path):
    shutil.rmtree(prefix / "software/base/1.0")
    shutil.rmtree(prefix / "software/alone")  # with no record, as of plain eb
    subprocess.run(["cp", "-r", prefix, copy := tmp_path / "copy"], check=True)

    found, gone = site("status", code=1), {"state": "modified", "reason": "its software is gone"}

    assert [name for name, row in found.items() if row == gone] == ["alone/1.0", "base/1.0"]
    assert site("status", at=copy, code=1)["base/1.0"] == gone


def test_a_copy_with_other_times_in_another_place_says_the_same(site, prefix, tmp_path):
    before = site("list")
    subprocess.run(["cp", "-r", prefix, copy := tmp_path / "copy"], check=True)
    shutil.rmtree(prefix)

    assert site("list", at=copy) == before
    assert {row["state"] for row in site("status", at=copy).values()} == {"unlisted"}


def test_no_link_is_followed_out_of_the_tree(site, prefix, tmp_path):
    (prefix / "software/base").rename(tmp_path / "outside")
    (prefix / "software/base").symlink_to(tmp_path / "outside")
    (prefix / "software/app/1.0/easybuild").rename(tmp_path / "easybuild")
    (prefix / "software/app/1.0/easybuild").symlink_to(tmp_path / "easybuild")
    (prefix / "modules/all/more").symlink_to(write(tmp_path / "more/1.lua", "") or tmp_path / "more")

    listed = site("list")

    assert (list(listed), listed["base/1.0"]["commit"]) == (
        ["alone/1.0", "app/1.0", "base/1.0", "top/1.0"],
        None,
    )
    assert site("status", code=1)["app/1.0"]["reason"] == "easybuild/app-1.0.eb is gone"


def test_a_folder_that_is_no_tree_is_refused_and_an_empty_one_has_no_modules(ebrig, site, prefix, here):
    (here / "new").mkdir()

    wrong = ebrig("site", "uses", prefix / "software", "base")

    assert (wrong.code, "--stack-module-path" in wrong.err) == (2, True)
    assert ebrig("site", "list", "absent").code == 2
    assert site("list", at="new") == {}


@pytest.mark.parametrize("language", ["lua", "tcl"])
def test_in_a_hierarchy_a_name_stands_for_the_module_that_would_be_loaded(prefix, language):
    def module(name, *loads, opens=None):
        place = f"{prefix}/modules/all"
        if language == "lua":
            lines = [f'depends_on("{each}")' for each in loads]
            lines += [f'prepend_path("MODULEPATH", "{place}/{opens}")'] * bool(opens)
        else:
            lines = ["#%Module", *(f"module load {each}" for each in loads)]
            lines += [f'module use "{place}/{opens}"'] * bool(opens)
        write(Path(place, name + ".lua" * (language == "lua")), "\n".join(lines))

    for version in "12":
        module(f"Core/GCCcore/{version}", opens=f"Compiler/GCCcore/{version}")
        module(f"Compiler/GCCcore/{version}/zlib/1")
    module("Core/zlib/1")
    module("Core/Java/11.0.2")
    module("Core/GCC/2", "GCCcore/2", opens="Compiler/GCC/2")
    module("Compiler/GCC/2/MPI/4", opens="MPI/GCC/2/MPI/4")
    module("MPI/GCC/2/MPI/4/app/1", "zlib/1", "Java/11")
    alias = {"lua": 'module_version("Java/11.0.2", "11")', "tcl": "#%Module\nmodule-version Java/11.0.2 11"}
    write(prefix / f"modules/all/Core/Java/.modulerc{'.lua' * (language == 'lua')}", alias[language])

    app = SiteTree(prefix).named("app/1")

    assert [each.name for each in app.dependencies] == [
        "Compiler/GCC/2/MPI/4",
        "Compiler/GCCcore/2/zlib/1",
        "Core/Java/11.0.2",
    ]
