"""Deciding how much of an earlier build still holds for the edited easyconfig."""

import itertools
import os

from agent import checkpoint
from agent.hints import Any, List, Record

# The first step that each parameter is meant for. A change of any other one starts the build again.
_FIRST_STEPS = {
    "test": "runtest pretestopts testopts test_cmd testinstall excluded_tests max_failed_tests",
    "install": "preinstallopts installopts install_cmd",
    "extensions": "exts_defaultclass exts_default_options exts_classmap exts_download_dep_fail",
    "postproc": "postinstallpatches postinstallmsgs fix_bash_shebang_for fix_perl_shebang_for "
    "fix_python_shebang_for",
    "sanitycheck": "sanity_check_paths sanity_check_commands enhance_sanity_check sanity_pip_check options "
    "sanity_check_pip_list unversioned_packages sanity_check_components sanity_check_all_components "
    "exts_filter bin_lib_subdirs banned_linked_shared_libs required_linked_shared_libs",
    "module": "modextravars modextrapaths modluafooter modtclfooter",
    "testcases": "tests",
}
_FIRST_STEP_OF = {name: step for step, names in _FIRST_STEPS.items() for name in names.split()}
# These are compared item by item, or through the files that they stand for, or shape no file but the module.
_HARMLESS = (
    "exts_list postinstallcmds checksums source_urls parallel maxparallel description homepage moduleclass "
    "docurls docpaths usage examples whatis citing site_contacts upstream_contacts buildstats "
    "modaliases modloadmsg modunloadmsg"
)
# In these easyblocks, the build and install steps can run again on what a failure left.
_INCREMENTAL = ("configuremake", "mesonninja", "pythonpackage")
_FROM_THE_TESTS_ON = ("test", "extensions", "postiter", "postproc", "sanitycheck")


class StartAgain(Exception):
    """Its text completes the sentence "It was built from the start, because ..."."""


def still_valid(earlier, start, block):
    # type: (List[Record], Record, Any) -> List[Record]
    """The earlier records that the resumed build keeps. `start` describes the new easyconfig."""
    if not earlier or "files" not in earlier[0]:
        raise StartAgain("the earlier build has no complete record of its steps")
    old, records = earlier[0], earlier[1:]
    for name in _changed(old["files"], start["files"]):
        raise StartAgain("the file %s has changed" % name)
    changed = _changed(old["parameters"], start["parameters"])
    changed += ["postinstallpatches"] * (old["late_patches"] != start["late_patches"])

    records = _before(records, "sanitycheck")  # it is quick, and tests the module as it now is
    _check_unfinished_step(records, block)
    if old["extensions"] != start["extensions"]:
        records = _with_more_extensions(records, start["extensions"], old)
    if old["commands"] != start["commands"]:
        records = _with_more_commands(records, start["commands"], old)
    _check_parameters(records, changed)
    _check_state(records, old, block)
    return [record for record in records if record["kind"] in ("step", "extension", "command")]


def _changed(old, new):
    # type: (Record, Record) -> List[str]
    return sorted(name for name in set(old) | set(new) if old.get(name) != new.get(name))


def _before(records, step):
    # type: (List[Record], str) -> List[Record]
    """Without the end of that step, and all that followed it. Its extensions and commands stay."""
    ends = [number for number, each in enumerate(records) if (each["kind"], each["step"]) == ("step", step)]
    if ends[1:]:
        raise StartAgain("its %s step has run more than once" % step)
    return records[: ends[0]] if ends else records


def _done(records, kind):
    # type: (List[Record], str) -> List[Any]
    return [record["item" if kind != "step" else "step"] for record in records if record["kind"] == kind]


def _check_unfinished_step(records, block):
    # type: (List[Record], Any) -> None
    if not records:
        raise StartAgain("the earlier build had not compiled anything")
    last = records[-1]
    step = last["step"]
    if last["kind"] == "step":
        return  # it was stopped on request, or between two steps
    if step in ("build", "install"):
        easyblock = getattr(block, step + "_step").__module__.rpartition(".")[2]
        if last["kind"] != "failed" or easyblock not in _INCREMENTAL:
            raise StartAgain("it is not certain that its %s step can go on from where it ended" % step)
    elif step not in _FROM_THE_TESTS_ON:
        raise StartAgain("the earlier build ended in its %s step" % step)


def _with_more_extensions(records, extensions, old):
    # type: (List[Record], List[Any], Record) -> List[Record]
    installed = _done(records, "extension")
    # Extensions that are installed side by side end in any order.
    in_order = list(itertools.takewhile(installed.__contains__, old["extensions"]))
    moved = [each for number, each in enumerate(in_order) if [each] != extensions[number : number + 1]]
    for each in moved + [each for each in installed if each not in extensions]:
        raise StartAgain("the installed extension %s has changed or moved" % each[0])
    if "extensions" not in _done(records, "step"):
        return records
    if (
        _done(records, "command")
        or not old["postproc_repeats"]
        or len(_done(records, "extension")) < len(old["extensions"])
    ):
        raise StartAgain("exts_list has changed, and the steps after the extensions cannot run twice")
    return _before(records, "extensions")


def _with_more_commands(records, commands, old):
    # type: (List[Record], List[str], Record) -> List[Record]
    done = _done(records, "command")
    if done != commands[: len(done)]:
        raise StartAgain("a command in postinstallcmds that has already run has changed")
    if "postproc" in _done(records, "step") and (not old["postproc_repeats"] or done != old["commands"]):
        raise StartAgain("postinstallcmds has changed, and the postproc step cannot run twice")
    return _before(records, "postproc")


def _check_parameters(records, changed):
    # type: (List[Record], List[str]) -> None
    used = [record for record in records if record["kind"] in ("step", "extension")]
    for name in (name for name in changed if name not in _HARMLESS.split()):
        if name not in _FIRST_STEP_OF:
            raise StartAgain("%s has changed, and an earlier step may have used it" % name)
        for record in used:
            if record["step"] == _FIRST_STEP_OF[name] or name in record["used"]:
                raise StartAgain("%s has changed, and the %s step has used it" % (name, record["step"]))


def _check_state(records, old, block):
    # type: (List[Record], Record, Any) -> None
    steps = [record for record in records if record["kind"] == "step"]
    names = _done(records, "step")
    if block.cfg["stop"] in names:
        raise StartAgain("the earlier build had gone past the %s step" % block.cfg["stop"])
    if names.count("install") >= old["iterations"]:
        return  # EasyBuild's own --skip and --module-only rely on less than is restored here
    if not os.path.isdir(old["temporary"]):
        raise StartAgain("EasyBuild has removed the compiler wrappers that the build directory refers to")
    for record in (record for record in steps if record["changes"]):
        for name in checkpoint.objects_in(record["changes"]):
            raise StartAgain(
                "its easyblock keeps %s from the %s step only in memory" % (name, record["step"])
            )
