"""Real builds, exported, verified in run-time images, installed, and loaded by this host's Lmod."""

import json
import shutil
import tarfile
import time

import pytest

from tests.support import testbed
from tests.support.bundles import FIRST_FORMAT, manifest_of, run_with_lmod
from tests.system.builds.test_gpus import STAND_IN, no_gpus, two_gpus  # noqa: F401
from tests.system.builds.test_old_glibc import old_glibc_root

HELLO = "software/hello/1.0/bin/hello"
CORE = {"name": "GCCcore", "version": "12.9.0"}
MAIN = "#include <stdio.h>\n%s\nint main(int count, char **words) { %s; return 0; }\n"
SUM = MAIN % (
    "#include <immintrin.h>",
    'volatile __m256i a = _mm256_set1_epi32(count); a = _mm256_add_epi32(a, a); puts("summed")',
)


def hello(project):
    shutil.copytree(testbed.CHECKOUT / "examples/hello", project.folder / "hello")
    return "hello/hello-1.0.eb"


def program(project, name, source, flags="", before="", **parameters):
    build = f"{before}\ngcc -o {name} main.c {flags}"
    install = f'mkdir "$PREFIX/bin"; cp {name} "$PREFIX/bin"\n{parameters.pop("install", "")}'
    return project.software(name, build=build, install=install, files={"main.c": source}, **parameters)


def export(project, built, name="bundle.tar.zst", *options):
    built.assert_status("success")
    result = project.ebrig("export", built.directory, "-o", name, *options)
    assert result.code == 0, result
    result.file = project.folder / name
    return result


def verify(project, bundle, *options, system="debian-12"):
    return project.build(bundle, *options, system=system, verb="verify")


def run_image(project, file, name, command):
    assert project.rig.run("docker", "load", "--input", file).code == 0
    try:
        ran = project.rig.run("docker", "run", "--rm", "--pull=never", "--network=none", name, command)
    finally:
        project.rig.run("docker", "rmi", name)
    assert ran.code == 0, ran
    return ran.stdout


def messages(result, kind):
    return [finding["message"] for finding in result.report["findings"] if finding["kind"] == kind]


def test_a_bundle_verifies_installs_and_runs_under_every_engine(some_project):
    project, prefix = some_project, some_project.folder / "apps"
    built = project.build(hello(project), "--prefix", prefix)
    exported = export(project, built, "a, b: é.tar.zst")
    assert "native CPU" in exported.stdout

    checked = verify(project, exported.file).assert_status("success")

    details = checked.report["verification"]
    assert details["modules_loaded"] == ["libgreet/1.0", "hello/1.0"]
    assert (details["elf_files"], details["commands_passed"]) == (2, ["hello | grep 'Hello, EasyBuild!'"])
    assert not {"gcc", "libc6-dev", "python3"} & checked.report["image"]["packages"].keys()
    assert "Verification succeeded for 2 out of 2" in checked.read("report.md")
    assert not prefix.exists()
    assert project.ebrig("install", exported.file).code == 0
    assert run_with_lmod(prefix, "hello/1.0", "hello") == "Hello, EasyBuild!\n"
    assert [path.name for path in prefix.glob("modules/all/hello/*")] == ["1.0.lua"]


@pytest.mark.slow
def test_a_debian_11_build_runs_on_debian_13(project):
    prefix = project.folder / "apps"
    built = project.build(hello(project), "--prefix", prefix, "--optarch", "GENERIC", system="debian-11")
    exported = export(project, built, "hello.tar.gz")
    assert "Warning" not in exported.stdout

    checked = verify(project, exported.file, system="debian-13").assert_status("success")

    assert (checked.report["system"]["glibc"], checked.report["system"]["modules_tool"][:4]) == (
        "2.41",
        "Lmod",
    )
    prefix.mkdir()
    testbed.run("tar", "-xzf", exported.file, "-C", prefix)
    testbed.run("sha256sum", "-c", "SHA256SUMS", cwd=prefix)
    assert [path.name for path in prefix.glob("modules/all/hello/*")] == ["1.0"]  # it was built with no Lmod
    assert run_with_lmod(prefix, "hello/1.0", "hello") == "Hello, EasyBuild!\n"


def test_a_debian_12_build_is_refused_on_debian_11_for_its_glibc(project):
    exported = export(project, project.build(hello(project)))
    assert manifest_of(exported.file)["needs"]["glibc"] == "2.34"

    checked = verify(project, exported.file, system="debian-11").assert_status("failed")

    assert checked.cause["kind"] == "glibc"
    assert all(word in checked.cause["message"] for word in (HELLO, "GLIBC_2.34", "GLIBC_2.3"))
    assert checked.statuses == {"libgreet-1.0.eb": "built", "hello-1.0.eb": "failed"}
    assert checked.report["verification"]["modules_not_loaded"] == ["libgreet/1.0", "hello/1.0"]


def app_with_a_script(project):
    """It runs on any glibc, and only in the environment that its module and that of its dependency give."""
    install = 'mkdir "$PREFIX/bin"; install -m 755 greet "$PREFIX/bin"'
    project.software("base", install=install, files={"greet": "#!/bin/sh\necho $GREETING\n"})
    return project.software(
        "app",
        dependencies=[("base", "1.0")],
        modextravars={"GREETING": "good day"},
        sanity_check_commands=["greet | grep 'good day'"],
    )


def test_an_image_without_lmod_runs_the_checks_in_the_environment_of_the_build(project, release):
    app = app_with_a_script(project)
    project.build(app, "--easybuild", release).assert_status("success")
    built = project.build(app, "--easybuild", release)  # its dependency now comes from the cache

    checked = verify(project, export(project, built).file, system="debian-11").assert_status("success")

    details = checked.report["verification"]
    assert (details["modules_loaded"], details["modules_not_loaded"]) == ([], ["base/1.0", "app/1.0"])
    assert details["commands_passed"] == ["greet | grep 'good day'"]
    assert "Loading was not checked" in checked.stdout and "recorded no" not in checked.stdout
    recorded = built.installed("app-1.0.eb", "easybuild/ebrig-environment.json")
    assert not [word for word in ("/tmp", "/ebrig/", "/usr/bin", "LMOD") if word in recorded], recorded


@pytest.mark.slow
def test_an_image_without_lmod_gets_the_environment_only_if_the_build_recorded_it(project):
    built = project.build(app_with_a_script(project))
    as_image = ["--format", "oci", "--os", "debian-11", "--base-image", testbed.root_filesystem("debian-11")]

    exported = export(project, built, "app.tar", *as_image)
    next(built.directory.glob("trees/*/software/app/1.0/easybuild/ebrig-environment.json")).unlink()
    refused = project.ebrig("export", built.directory, "-o", "old.tar", *as_image)
    checked = verify(project, export(project, built).file, system="debian-11").assert_status("success")

    assert "Loading was not checked" in exported.stdout
    assert run_image(project, exported.file, "localhost/app:1.0", "greet") == "good day\n"
    assert (refused.code, "did not record" in refused.stdout) == (1, True), refused
    assert checked.report["verification"]["commands_not_run"] == ["greet | grep 'good day'"]
    assert "app/1.0: its build recorded no environment" in checked.stdout


@pytest.mark.slow
def test_environment_modules_loads_what_was_built_for_it_and_the_first_format(project):
    arguments = [app_with_a_script(project), "--", "--module-syntax=Tcl"]
    only_tcl = export(project, project.build(*arguments), "1.tar.zst").file
    as_advised = export(project, project.build(*arguments, "--disable-module-depends-on")).file
    old = shutil.copy(FIRST_FORMAT, project.folder)

    refused = verify(project, only_tcl, system="debian-11").assert_status("failed")

    assert "--disable-module-depends-on" in refused.cause["advice"]
    for bundle in (as_advised, old):
        assert len(verify(project, bundle, system="debian-11").report["verification"]["modules_loaded"]) == 2


@pytest.mark.slow
def test_a_debian_12_build_is_refused_on_the_glibc_of_centos_7(project):
    exported = export(project, project.build(hello(project)))

    checked = verify(project, exported.file, "--image", old_glibc_root(), system=None).assert_status("failed")

    assert all(word in checked.cause["message"] for word in (HELLO, "GLIBC_2.34", "up to GLIBC_2.17"))
    assert checked.report["system"]["glibc"] == "2.17"


@pytest.mark.slow
def test_two_builds_export_the_same_bytes(project, release):
    stamped = MAIN % ("", 'puts(__DATE__ " " __TIME__ " " __FILE__)')
    module = 'echo "x = 1" > "$PREFIX/m.py"; cd "$PREFIX"; PYTHONDONTWRITEBYTECODE= python3 -c "import m"'
    tool = project.easyconfig("tool")
    parameters = {
        "install": module,
        "dependencies": [("libgreet", "1.0")],
        "builddependencies": [("tool", "1.0")],
    }
    arguments = [program(project, "stamp", stamped, "-g", **parameters), "--easybuild", release]
    arguments += ["--robot-path", (project.folder / hello(project)).parent]
    first = export(project, project.build(*arguments, "--env", "API_TOKEN=never-in-a-bundle"), "1.tar.zst")
    arguments += ["--env", "API_TOKEN=nor-is-this-one"]
    second = export(project, project.build(*arguments, "--no-cache", umask=0o077), "2.tar.zst")

    same = project.ebrig("compare", first.file, second.file)
    assert first.file.read_bytes() == second.file.read_bytes(), same
    assert "identical" in same.stdout
    manifest = manifest_of(first.file)
    assert [each["module"] for each in manifest["software"]] == ["libgreet/1.0", "stamp/1.0"], tool
    assert any(path.endswith(".pyc") for path in manifest["files"])

    program(project, "stamp", stamped, "-g -O2", **parameters)
    third = export(project, project.build(*arguments), "3.tar.gz")
    differences = json.loads(project.ebrig("compare", first.file, third.file, "--json").stdout)
    names = [each["name"].removeprefix("software/stamp/1.0/") for each in differences["files"]]
    assert names == ["bin/stamp", "easybuild/ebrig-inputs.json"]  # the second has the source's hash


@pytest.mark.slow
def test_avx2_fails_on_nehalem_and_passes_on_haswell(project):
    # The program is the child of a script, and the command hides how it ended.
    launcher = 'printf "#!/bin/sh\\nsum\\n" > "$PREFIX/bin/launch"; chmod +x "$PREFIX/bin/launch"'
    commands = ["launch || true", "head -c 4 $EBROOTSUM/bin/sum | grep ELF"]
    install = f'{launcher}; cp sum "$PREFIX/bin/spare"'
    checked = program(project, "sum", SUM, "-mavx2", install=install, sanity_check_commands=commands)
    bundle = export(project, project.build(checked, program(project, "unchecked", SUM, "-mavx2"))).file

    old = verify(project, bundle, "--cpu", "nehalem").assert_status("failed")
    new = verify(project, bundle, "--cpu", "Haswell").assert_status("success")

    ran = ["software/sum/1.0/bin/sum", "software/unchecked/1.0/bin/unchecked"]
    assert messages(old, "illegal-instruction") == [
        f"{p} runs an instruction that nehalem lacks." for p in ran
    ]
    details = new.report["verification"]
    assert (details["programs_run"], details["commands_passed"]) == (ran, commands)
    assert details["programs_only_read"] == ["software/sum/1.0/bin/spare"]
    assert "only read: software/sum/1.0/bin/spare" in new.stdout
    assert (new.report["system"]["microarch"], new.report["system"]["emulated"]) == ("haswell", True)


@pytest.mark.slow
def test_an_instruction_that_qemu_lacks_is_no_verdict(project):
    wide = MAIN % ("", 'if (count > 1) __asm__("vpaddd %zmm0, %zmm0, %zmm0")')
    bundle = export(project, project.build(program(project, "wide", wide))).file

    checked = verify(project, bundle, "--cpu", "skylake_avx512").assert_status("error")

    assert "avx512f" in checked.cause["evidence"][0]


@pytest.mark.slow
def test_libraries_that_only_the_build_image_had_are_named(project):
    parallel = MAIN % ("#include <omp.h>", 'printf("%d", omp_get_max_threads())')
    gpu = MAIN % ("int cuInit(int);", "cuInit(0)")
    stub = (
        "echo 'int cuInit(int f) { return 0; }' > s.c; gcc -shared -o libcuda.so -Wl,-soname,libcuda.so.1 s.c"
    )
    verbs = MAIN % ("#include <infiniband/verbs.h>", "ibv_get_device_list(0)")
    declared = [("rdma-core-devel", "libibverbs-dev")]
    built = project.build(
        program(project, "parallel", parallel, "-fopenmp"),
        program(project, "gpu", gpu, "-L. -lcuda", before=stub, download_instructions="Ask the vendor."),
        program(
            project, "verbs", verbs, "-libverbs", osdependencies=declared, sanity_check_commands=["verbs"]
        ),
    )
    exported = export(project, built)
    assert "gpu/1.0 may not be free to redistribute" in exported.stdout
    assert exported.stdout.count("redistribute") == 1

    checked = verify(project, exported.file).assert_status("failed")

    assert checked.statuses == {"gpu-1.0.eb": "built", "parallel-1.0.eb": "failed", "verbs-1.0.eb": "built"}
    assert checked.cause["message"].startswith("software/parallel/1.0/bin/parallel needs libgomp.so.1")
    details = checked.report["verification"]
    assert details["requirements"] == ["rdma-core-devel | libibverbs-dev", "libcuda.so.1"]
    assert details["commands_passed"] == ["verbs"]
    refused = project.ebrig("export", built.directory, "-o", "image.tar", "--format", "oci")
    assert (refused.code, "libgomp.so.1" in refused.stdout) == (1, True), refused
    assert not (project.folder / "image.tar").exists()


@pytest.mark.slow
def test_a_compilers_sanity_commands_do_not_fail_on_a_node_that_cannot_compile(project):
    install = 'mkdir "$PREFIX/bin"; cp -L /usr/bin/gcc "$PREFIX/bin/driver"'
    commands = ["driver --version", "driver -c -x assembler -o /dev/null /dev/null"]
    compiler = project.software("compiler", install=install, sanity_check_commands=commands)
    built = project.build(compiler, "--", "--disable-rpath")

    checked = verify(project, export(project, built).file).assert_status("success")

    details = checked.report["verification"]
    assert (details["commands_passed"], details["commands_not_run"]) == (commands[:1], commands[1:])
    assert details["requirements"] == ["C development files"]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["beside", "at the prefix"])
def test_what_a_stack_gave_is_left_out_and_listed(project, where):
    stack, example = project.folder / "stack", hello(project)
    library = export(project, project.build("hello/libgreet-1.0.eb", "--prefix", stack), "library.tar.zst")
    assert project.ebrig("install", library.file).code == 0
    prefix = project.folder / "apps" if where == "beside" else stack
    bundle = export(project, project.build(example, "--stack", stack, "--prefix", prefix)).file

    manifest = manifest_of(bundle)
    assert [(each["module"], each["stack"]) for each in manifest["left_out"]] == [
        ("libgreet/1.0", str(stack))
    ]
    assert "libgreet.so" not in manifest["needs"]["os_libraries"]
    assert not [path for path in manifest["files"] if "libgreet" in path]
    assert verify(project, bundle).assert_status("failed").cause["kind"] == "missing-dependency"
    assert verify(project, bundle, "--stack", stack).assert_status("success").report["total"] == 1
    assert verify(project, bundle, "--host", system=None).assert_status("success")
    assert project.ebrig("install", bundle).code == 0
    assert run_with_lmod(prefix, "hello/1.0", "hello", stack) == "Hello, EasyBuild!\n"


@pytest.mark.slow
def test_a_build_dependency_that_is_linked_to_goes_in_too(project):
    greeter = MAIN % ("void greet(const char *);", 'greet("you")')
    flags = "-L$EBROOTLIBGREET/lib -Wl,-rpath,$EBROOTLIBGREET/lib -lgreet"
    easyconfig = program(project, "greeter", greeter, flags, builddependencies=[("libgreet", "1.0")])
    built = project.build(easyconfig, "--robot-path", (project.folder / hello(project)).parent)

    exported = export(project, built)
    alone = export(project, built, "alone.tar.zst", "--no-deps")

    assert "Holds: libgreet/1.0, greeter/1.0" in exported.stdout
    assert "Leaves out: libgreet/1.0" in alone.stdout
    verify(project, exported.file).assert_status("success")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "system"),
    [("HierarchicalMNS", "debian-12"), pytest.param("EasyBuildMNS", "debian-11", marks=pytest.mark.slow)],
)
def test_toolchains_aliases_and_hidden_modules_are_verified_under_both_tools(project, scheme, system):
    project.software("GCCcore", CORE["version"], moduleclass="compiler")
    project.software("Jvm", "11.2")
    project.easyconfig("Jvm", "11", easyblock="ModuleRC", dependencies=[("Jvm", "11.2")])
    project.software("lib", toolchain=CORE)
    needed = [("Jvm", "11", "", True), ("lib", "1.0")]
    check = "cat $EBROOTJVM/done $EBROOTLIB/done $EBROOTGCCCORE/done $EBROOTAPP/done"
    app = project.software("app", toolchain=CORE, dependencies=needed, sanity_check_commands=[check])
    options = ["--", f"--module-naming-scheme={scheme}", "--hide-deps=lib", "--set-default-module"]
    bundle = export(project, project.build(app, *options, system=system)).file

    for other in ("debian-11", "debian-12"):
        details = verify(project, bundle, system=other).assert_status("success").report["verification"]
        assert details["commands_passed"] == [check]
        is_unreadable = (system, other) == ("debian-12", "debian-11")
        assert len(details["modules_not_loaded" if is_unreadable else "modules_loaded"]) == 5
    assert f"--module-naming-scheme={scheme}" in project.ebrig("install", bundle, "--prefix", "/apps").stderr


@pytest.mark.slow
def test_gpus_are_passed_through_or_missed(project, two_gpus):  # noqa: F811
    bundle = export(project, project.build(project.software("app"))).file

    seen = verify(project, bundle, "--gpus", "1").assert_status("success")
    shutil.rmtree(STAND_IN)
    missed = verify(project, bundle, "--gpus", "all").assert_status("error")

    assert [gpu["compute_capability"] for gpu in seen.report["system"]["gpus"]] == ["8.0"]
    assert missed.cause["kind"] == "gpu"


@pytest.mark.slow
def test_a_verification_that_is_stopped_leaves_a_true_report(project):
    waiting = project.software("app", sanity_check_commands=["test -w $EBROOTAPP || sleep 600"])
    bundle = export(project, project.build(waiting)).file

    with project.building("Checking app/1.0", bundle, verb="verify") as process:
        time.sleep(2)
        process.terminate()
        signalled, stopped = time.monotonic(), process.finish()

    assert time.monotonic() - signalled < 10
    assert (stopped.code, stopped.report["status"]) == (143, "interrupted")
    assert stopped.statuses == {"app-1.0.eb": "skipped"}
    assert not list((project.rig.cache / "work").glob(".scratch-*"))


@pytest.mark.slow
def test_a_closed_build_stays_closed_although_its_cache_is_shared(project, folder):
    project.build(project.software("warm")).assert_status("success")
    (shared := folder / "shared").mkdir()
    shared.chmod(0o2770)
    prefix, easybuild = project.folder / "apps", (project.rig.cache / "easybuild/5.4.1").resolve()
    project.software("base")
    app = project.software(
        "app", dependencies=[("base", "1.0")], sanity_check_commands=["cat $EBROOTBASE/done"]
    )
    options = ["--cache-dir", shared, "--easybuild", easybuild, "--prefix", prefix, "--", "--umask=027"]
    bundle = export(project, project.build(app, *options), "closed.tar.zst", "--cache-dir", shared).file

    verify(project, bundle).assert_status("success")
    assert project.ebrig("install", bundle).code == 0

    for name in ("base", "app"):
        paths = [f"software/{name}/1.0", f"software/{name}/1.0/done", f"modules/all/{name}/1.0.lua"]
        assert [(prefix / path).stat().st_mode & 0o777 for path in paths] == [0o750, 0o640, 0o640]


@pytest.mark.slow
def test_a_bundle_of_only_a_module_is_no_software(project):
    prefix = project.folder / "apps"
    arguments = [project.software("app"), "--prefix", prefix]
    full = export(project, project.build(*arguments)).file
    partial = project.build(*arguments, "--", "--module-only", "--force").assert_status("partial")
    assert project.ebrig("export", partial.directory, "-o", "module.tar.zst", "--allow-partial").code == 0

    checked = verify(project, "module.tar.zst").assert_status("failed")

    assert checked.cause["kind"] == "no-software"
    assert [project.ebrig("install", each, "--force").code for each in (full, "module.tar.zst")] == [0, 0]
    assert (prefix / "software/app/1.0/done").exists()


def test_runs_that_did_not_pass_in_full_are_refused(project):
    broken, fine = project.software("broken", build="false"), project.software("fine")

    def exporting(built, *options):
        return project.ebrig("export", built.directory, "-o", "out.tar.zst", *options)

    failed = exporting(project.build(broken, fine), "--allow-partial")
    stopped = exporting(project.build(fine, "--", "--stop=build"), "--allow-partial")
    partial = project.build(fine, "--", "--skip-test-step")

    assert (failed.code, "is failed" in failed.stderr) == (2, True), failed
    assert (stopped.code, "installed nothing" in stopped.stderr) == (2, True), stopped
    assert "--allow-partial" in exporting(partial).stderr
    assert not (project.folder / "out.tar.zst").exists()
    assert "partial run" in exporting(partial, "--allow-partial").stdout


@pytest.mark.slow
def test_an_oci_image_runs_the_software_directly(project):
    exported = export(project, project.build(hello(project)), "hello.tar", "--format", "oci")

    assert "localhost/hello:1.0" in exported.stdout
    assert run_image(project, exported.file, "localhost/hello:1.0", "hello") == "Hello, EasyBuild!\n"
    with tarfile.open(exported.file) as archive:
        assert {"oci-layout", "index.json"} <= set(archive.getnames())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form", "scheme"),
    [("hello.sif", "sif", ""), ("hello.tar", "oci", "oci-archive:"), ("hello.tar", "oci", "docker-archive:")],
)
def test_apptainer_makes_and_runs_both_image_formats(cluster_project, name, form, scheme):
    project = cluster_project
    export(project, project.build(hello(project)), name, "--format", form)

    command = ["apptainer", "--silent", "run", "--disable-cache", "--unsquash", scheme + name, "hello"]
    helpers = f"{project.rig.environment['PATH']}:{testbed.TESTBED}/apptainer/bin"  # such as unsquashfs
    ran = project.rig.run(
        *command, cwd=project.folder, env={"PATH": helpers, "LD_LIBRARY_PATH": "/elsewhere"}
    )

    assert ran.stdout == "Hello, EasyBuild!\n", ran
