"""What would stop a build, found before any has started."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ebrig.builds.actions.durations import expected_seconds
from ebrig.builds.actions.missing_files import (
    absent_files,
    explain,
    has_fetching_hook,
    reachable_urls,
)
from ebrig.builds.actions.parts import OTHER_JOB
from ebrig.builds.plan.hardware import capabilities_that_nvcc_refuses
from ebrig.builds.plan.own_files import locked_checksum, place_of
from ebrig.builds.resolve.step import Target
from ebrig.cache.sources import SourceCache
from ebrig.core.errors import UsageError
from ebrig.core.host import groups
from ebrig.core.lock import Pins
from ebrig.core.plan import UNKNOWN, KeyedNode, KeyedPlan, Problem
from ebrig.core.report import Finding
from ebrig.core.settings import cache_directory
from ebrig.core.text import at_most, version_numbers
from ebrig.easybuild import arguments, history
from ebrig.easybuild.easyconfig import syntax_fault
from ebrig.easybuild.tasks import AgentTasks
from ebrig.reports.diagnosis import diagnose

_ONLY_FOR_X86 = (
    *("imkl", "imkl-FFTW", "mkl-service", "icc", "ifort", "iccifort", "intel-compilers", "impi", "ipp"),
    *("itac", "VTune", "Advisor", "Inspector", "AOCC", "AMD-uProf", "MATLAB", "MCR", "Mathematica"),
)
_OLDEST_GCC_FOR_15 = (5, 4)  # it is written in C++14
_FOR_EXTERNAL_MODULES = (
    "An external module comes from the site. Give its installation with --stack DIR and --stack-module-path, "
    "or with --mount DIR and --env MODULEPATH=DIR, or use an --image that has it."
)
_OLDEST_PYTHON_FOR_STYLE = (3, 9)  # that of pycodestyle
_MOST_LISTED = 15
_GIB_FOR = {"any run": 1.0, "a build": 0.1, "a long build": 5.0}


def with_blockers(plan: KeyedPlan, target: Target, pins: Pins) -> tuple[KeyedPlan, list[Finding]]:
    """A cached node needs no sources and no licence, so these are known only now. Also returns warnings."""
    tasks, sources = target.tasks, SourceCache(cache_directory(target.tasks.options))
    fresh = [node for node in plan.nodes if node.decision.runs]
    missing = {node.id: absent_files(node, sources) for node in fresh}
    reachable = reachable_urls([file for files in missing.values() for file in files], target)
    nodes, warnings = [], list[Finding]()
    for node in plan.nodes:
        found = [_of_problem(node, node.problem, tasks)] if node.problem else []
        found += [*node.blockers, *_of_other_sources(node, pins), *_of_group(node)]
        if node.id in missing:
            only_fetches = arguments.only_fetch(node.arguments)
            if utility := arguments.utility_option_among(node.arguments):
                _check_python(utility, tasks.facts.python)
            elif not only_fetches:
                found += [*_of_licence(node, fresh), *_of_licence_file(node, tasks)]
                found += _of_compilers(node, plan, tasks)
            found += _of_architecture(node, tasks)
            of_files = [
                blocker(node, "download", *each)
                for each in explain(node, missing[node.id], reachable, tasks.options)
            ]
            # Under --fetch, all that can be had is wanted. And a hook may bring the files.
            if of_files and (only_fetches or has_fetching_hook(node, target.stage)):
                warnings += (
                    each.replace(message=each.message.replace("cannot", "may not", 1)) for each in of_files
                )
            else:
                found += of_files
        nodes.append(node.replace(blockers=found, missing_files=missing.get(node.id, [])))
    return KeyedPlan(nodes=nodes), warnings


def blocker(node: KeyedNode, kind: str, summary: str, evidence: list[str], advice: str) -> Finding:
    message = f"{node.easyconfig} cannot be built: {summary}."
    shown = at_most(_MOST_LISTED, evidence)
    return Finding(kind=kind, message=message, evidence=shown, advice=advice, easyconfig=node.easyconfig)


def _of_problem(node: KeyedNode, problem: Problem, tasks: AgentTasks) -> Finding:
    version, file = tasks.easybuild, tasks.on_host(node.path)
    if problem.kind == OTHER_JOB:
        return blocker(node, OTHER_JOB, problem.message, [], "See the log of that job.")
    crashed = problem.message.startswith("Traceback") and "UnicodeDecodeError" not in problem.message
    kind = problem.kind or ("easyblock-crash" if crashed else None)
    cause = diagnose([problem.message.encode(errors="replace")], "", kind).findings[0]
    if problem.external and not problem.missing:
        summary = f"the container does not have the external module {', '.join(problem.external)}"
        return blocker(node, cause.kind, summary, cause.evidence, _FOR_EXTERNAL_MODULES)
    # Python 2 has a syntax of its own, so only an easyconfig that EasyBuild could not parse is looked at.
    if (
        file
        and not node.module
        and re.search(r"line \d", problem.message)
        and (fault := syntax_fault(file.read_bytes()))
    ):
        summary = fault[0].lower() + fault[1:-1]
        return blocker(
            node, "easyconfig-error", summary, cause.evidence, "EasyBuild reads an easyconfig as Python."
        )
    if not problem.missing:
        return blocker(node, cause.kind, cause.message, cause.evidence, cause.advice)
    lacking = ", ".join(problem.missing[:3]) + (" and others" if problem.missing[3:] else "")
    summary = f"neither EasyBuild {version} nor a searched folder has {lacking}"
    advice = [
        _way_out(node, problem.missing, version) or cause.advice,
        *[_FOR_EXTERNAL_MODULES] * bool(problem.external),
    ]
    return blocker(node, cause.kind, summary, cause.evidence, " ".join(advice))


def _way_out(node: KeyedNode, missing: list[str], version: str) -> str | None:
    # A dependency's file may bear the name of a subtoolchain, so its toolchain tells more than its own name.
    wanted = [*missing, node.easyconfig, history.toolchain_of(node.easyconfig) or ""]
    spans = [span for name in wanted if (span := history.shipping(name))]
    having = [release for release in history.releases() if all(release in span for span in spans)]
    if not having or not any(map(history.shipping, missing)):
        return None
    own = version_numbers(version)[:3]
    best = next((release for release in having if version_numbers(release) > own), having[-1])
    if version_numbers(having[0]) <= own <= version_numbers(having[-1]):
        return None
    last_4 = [release for release in having if release.startswith("4.") and not best.startswith("4.")][-1:]
    shipping = f"EasyBuild {having[0]} to {having[-1]} ship" if having[1:] else f"EasyBuild {best} ships"
    choices = " or ".join([best, *last_4])
    return f"{shipping} the missing files. Use --easybuild {choices}, or name their folder with --robot-path."


def _of_other_sources(node: KeyedNode, pins: Pins) -> Iterator[Finding]:
    others = {}
    for file in [] if node.stack else node.files:
        locked, ours = locked_checksum(pins, node, file), node.own_files.get(place_of(file))
        if (
            locked
            and ours
            and (digest := ours.digest.removesuffix("*")) not in (locked, UNKNOWN, file.commit)
        ):
            others[file.name] = f"{file.name} has the SHA-256 {digest}, and the lock has {locked}"
    if others:
        summary = f"{', '.join(at_most(3, list(others)))} is not the file that the lock names"
        advice = "Get their file, and give its folder with --sources."
        yield blocker(node, "checksum", summary, list(others.values()), advice)


def _of_group(node: KeyedNode) -> Iterator[Finding]:
    """Also if it is cached: this user could neither build it nor load its module."""
    is_installed = not (
        arguments.only_fetch(node.arguments) or arguments.utility_option_among(node.arguments)
    )
    if node.group and is_installed and not node.stack and (obstacle := groups.obstacle(node.group)):
        yield blocker(node, "group", f"it is for the group {node.group}, and {obstacle[0]}", [], obstacle[1])


def _of_architecture(node: KeyedNode, tasks: AgentTasks) -> Iterator[Finding]:
    arch = tasks.arch
    if node.software in _ONLY_FOR_X86 and arch != "x86_64":
        advice = "Choose an easyconfig that does not need it, or leave it out with -- --filter-deps."
        yield blocker(
            node, "architecture", f"{node.software} exists only for x86_64, not for {arch}", [], advice
        )


def _of_licence(node: KeyedNode, fresh: Sequence[KeyedNode]) -> Iterator[Finding]:
    for name in node.eulas:
        # One list for the whole run, which the user can copy once.
        names = ",".join(sorted({each for other in fresh for each in other.eulas}))
        advice = f"Read the licences, and if you agree add: -- --{arguments.EULA_OPTION}={names}"
        yield blocker(node, "eula", f"the licence (EULA) of {name} has not been accepted", [], advice)


def _of_licence_file(node: KeyedNode, tasks: AgentTasks) -> Iterator[Finding]:
    """Outside the home, one that this host lacks too may be for the nodes that run the software."""
    home, paths = Path(tasks.home), [Path(os.path.normpath(each)) for each in node.absent_licences]
    paths = [path for path in paths if not path.is_relative_to(tasks.options.prefix)]
    at_hand = [path for path in paths if os.path.exists(path)]
    if not (path := next(iter(at_hand or [each for each in paths if each.is_relative_to(home)]), None)):
        return
    is_mounted = any(path.is_relative_to(mount.target) for mount in tasks.options.mount)
    # Through a link that leads out of the mount.
    wanted = path.resolve() if is_mounted else path
    if wanted.is_relative_to(home / "licenses"):
        wanted = home / "licenses"
    option = f"--mount {shlex.quote(str(wanted))}"
    if at_hand:
        yield blocker(
            node, "licence", f"the container does not see its licence file {path}", [], f"Add {option}"
        )
    else:
        advice = "Put the file there." if is_mounted else f"Put the file there, and add {option}"
        yield blocker(node, "licence", f"its licence file {path} does not exist", [], advice)


def _of_compilers(node: KeyedNode, plan: KeyedPlan, tasks: AgentTasks) -> Iterator[Finding]:
    if node.needs_cuda_capabilities and not node.cuda_capabilities and not _may_stop_early(node):
        cause = diagnose([], kind="cuda-capabilities").findings[0]
        yield blocker(node, cause.kind, cause.message, [], cause.advice)
    is_compiled = arguments.fetches_to_build(node.arguments)
    for misfit in capabilities_that_nvcc_refuses(node, plan) if is_compiled else ():
        advice = f"{misfit.advice} Or name other capabilities with -- --cuda-compute-capabilities."
        yield blocker(node, "cuda-capabilities", misfit.message.removesuffix("."), [], advice)
    is_recent_gcc = node.software == "GCCcore" and version_numbers(node.version) >= (15,)
    if is_recent_gcc and tasks.facts.gcc and version_numbers(tasks.facts.gcc) < _OLDEST_GCC_FOR_15:
        cause = diagnose([], kind="toolchain-too-old").findings[0]
        if not any(each.software == "GCCcore" for each in plan.dependencies_of([node])):
            summary = f"it needs a system GCC of 5.4 or later, and this image has {tasks.facts.gcc}"
            yield blocker(node, cause.kind, summary, [], cause.advice)


def _may_stop_early(node: KeyedNode) -> bool:
    """A hook may set them, too."""
    return any(each.name in (*arguments.HALTING, "hooks") for each in arguments.parse(node.arguments))


def little_room(plan: KeyedPlan, folders: Sequence[Path | None]) -> Iterator[Finding]:
    wanted = plan.worth_building()
    fresh = [node for node in plan.nodes if node.id in wanted and node.decision.runs]
    needed = _GIB_FOR["any run"] + sum(
        _GIB_FOR["a long build" if expected_seconds(node) > 1000 else "a build"] for node in fresh
    )
    disks = {path.stat().st_dev: path for path in folders if path}
    for path in disks.values():
        if (free := shutil.disk_usage(path).free / 2**30) < needed:
            message = f"There is little disk space: {free:.1f} GiB at {path}, and this may need {needed:.0f}."
            yield Finding(
                kind="disk-space", message=message, advice="Run ebrig cache prune, or use another disk."
            )


def _check_python(option: str, python: str) -> None:
    if option in arguments.STYLE_CHECKS and version_numbers(python) < _OLDEST_PYTHON_FOR_STYLE:
        raise UsageError(
            f"EasyBuild's --{option} needs Python 3.9 or later, and this image has {python}.",
            "The result does not depend on the system: give another, such as --os debian-12.",
        )
