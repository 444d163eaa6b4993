"""The table of theirs against ours, and what in it would make a pass of ours doubtful."""

import platform
import re
from collections.abc import Iterable, Iterator

from ebrig.cache.plans import REPLAYS
from ebrig.core.host import cpu, gpus, machine
from ebrig.core.report import Gpu, Report
from ebrig.core.request import BuildRequest
from ebrig.core.text import version_numbers
from ebrig.easybuild import arguments
from ebrig.images.selection import catalogue
from ebrig.reproduce import their_system
from ebrig.reproduce.attempt import Attempt, has_our_cpu
from ebrig.reproduce.result import Aspect, Match

# Where we have laid out a file of their lock. They had it elsewhere.
_REPLAYED = re.compile(rf"(?<=[=,])[^=,]*/{REPLAYS}/[^\s,]*/")


class Fidelity:
    """With `ours`, it goes by what really ran."""

    def __init__(self, attempt: Attempt, request: BuildRequest, ours: Report | None) -> None:
        self._attempt, self._theirs = attempt, attempt.theirs
        self._request, self._options = request, request.options
        self._is_emulated = request.options.arch != machine.architecture()
        self._ours = ours if ours and ours.system.glibc else None

    def table(self) -> list[Aspect]:
        easybuild = [self._easybuild(), *self._changes(), self._settings()]
        return [*self._system(), self._cpu(), *easybuild, *self._host()]

    def doubts(self) -> list[str]:
        assert self._ours
        doubts = []
        if self._attempt.version and self._attempt.version.guessed_from:
            doubts.append("the EasyBuild version is a guess")
        doubts += [
            f"the commit of pull request {number} is a guess"
            for name in ("from-pr", "include-easyblocks-from-pr")
            for number, pin in pull_requests(self._request, name).items()
            if self._is_guess(number, pin)
        ]
        if self._theirs.system.gpus and not self._ours.system.gpus:
            doubts.append("it ran without their GPU")
        told_too = {each.name for each in arguments.parse(self._attempt.carried.arguments)}
        if less := [each for each in self._ours.reductions if each[2:].partition("=")[0] not in told_too]:
            doubts.append(f"it did less than theirs ({', '.join(less)})")
        return doubts

    def _system(self) -> Iterator[Aspect]:
        theirs, ours = self._theirs.system, self._ours and self._ours.system
        own_image = self._options.image or self._options.recipe
        entry = None if own_image else catalogue().get(str(self._options.os))
        name = " ".join(filter(None, [theirs.os_name, theirs.os_version])) or None
        if entry:
            yield Aspect("os", name, entry.id, their_system.how_alike(theirs, entry), entry.note or "")
        else:
            own = f"{ours.os_name} {ours.os_version}" if ours else None
            yield Aspect("os", name, own or str(own_image), _alike(name, own))
        arch = their_system.architecture(theirs)
        match = _alike(arch, self._options.arch)
        match = "close" if self._is_emulated and match == "same" else match
        yield Aspect("arch", arch, self._options.arch, match, "emulated" if self._is_emulated else "")
        glibc, own_glibc = their_system.glibc(theirs), ours.glibc if ours else entry.glibc if entry else None
        yield Aspect("glibc", glibc, own_glibc, _alike(glibc, own_glibc))
        gcc, own_gcc = their_system.gcc(theirs), ours.gcc if ours else entry.gcc if entry else None
        note = "theirs is the one that their release comes with" if gcc and not theirs.gcc else ""
        match = _versions_alike(gcc, own_gcc, telling_parts=1)
        yield Aspect("compiler", gcc and f"GCC {gcc}", own_gcc and f"GCC {own_gcc}", match, note)
        python = ours.python if ours else self._options.python or (entry.python if entry else None)
        yield Aspect("python", theirs.python, python, _versions_alike(theirs.python, python))

    def _cpu(self) -> Aspect:
        options, their_optarch = self._options, self._attempt.carried.optarch
        target = their_system.microarchitecture(self._theirs.system)
        theirs = ", ".join(filter(None, [target or self._theirs.system.cpu_model, their_optarch])) or None
        flags = options.compile_for or options.optarch
        ours = f"{flags or 'native'} on {'qemu' if self._is_emulated else cpu.microarchitecture()}"
        if options.compile_for:
            note = "this CPU cannot run that code: the requested builds stop after compiling"
            return Aspect("cpu", theirs, ours, "close", note)
        has_their_flags = flags == self._attempt.their_cpu_flags
        if has_their_flags and has_our_cpu(self._theirs) and not self._is_emulated:
            return Aspect("cpu", theirs, ours, "same")
        if has_their_flags and flags:
            note = "code that detects the CPU at run time finds this host's"
            return Aspect("cpu", theirs, ours, "close", note)
        return Aspect("cpu", theirs, ours, "different" if target else "unknown")

    def _easybuild(self) -> Aspect:
        theirs, chosen, ours = self._theirs.easybuild.version, self._attempt.version, self._options.easybuild
        if self._ours and self._ours.easybuild.commits:
            ours = ",".join(commit[:12] for commit in self._ours.easybuild.commits)
        if not chosen:
            version = self._ours.easybuild.version if self._ours else ours
            return Aspect("easybuild", theirs, ours, _alike(theirs, version))
        if not chosen.guessed_from:
            return Aspect("easybuild", theirs, ours, "same")
        match: Match = "close" if (theirs or "").startswith(chosen.release) else "different"
        return Aspect(
            "easybuild", theirs, ours, match if theirs else "unknown", f"a guess, from {chosen.guessed_from}"
        )

    def _changes(self) -> Iterator[Aspect]:
        theirs = self._theirs
        named = [change.pull_request for change in theirs.changes if change.repository == "easyconfigs"]
        for aspect, option, numbers in (
            ("easyblocks", "include-easyblocks-from-pr", theirs.easybuild.easyblock_prs),
            ("easyconfigs", "from-pr", theirs.posted.pull_requests if theirs.posted else named),
        ):
            if self._attempt.is_replay:
                yield Aspect(aspect, _listed(numbers), "as they stored them", "same")
                continue
            ours = pull_requests(self._request, option)
            match: Match = "same" if set(ours) == set(numbers) else "different"
            note = ""
            if aspect == "easyconfigs" and not numbers:
                yield Aspect(aspect, None, _listed(ours) if ours else "as named", "unknown")
                continue
            if match == "same" and any(self._is_guess(number, pin) for number, pin in ours.items()):
                match = "close"
                note = "the commit is a guess, " + ("by date" if all(ours.values()) else "the latest")
            yield Aspect(aspect, _listed(numbers), _listed(ours), match, note)

    def _is_guess(self, number: int, pin: str) -> bool:
        """A date leaves no doubt if the pull request has not changed since."""
        if pin and "-" not in pin:
            return False
        changes = self._ours.changes if self._ours else []
        return not pin or not any(c.pull_request == number and not c.has_later_commits for c in changes)

    def _settings(self) -> Aspect:
        carried = self._attempt.carried
        ours = [word for word in self._request.eb_args if word[2:].partition("=")[0] not in arguments.CHANGES]
        theirs = " ".join([*carried.arguments, *carried.left_out]) or "defaults"
        listed = " ".join(ours) or "defaults"
        if not carried.are_known:
            return Aspect("options", None, listed, "unknown", "a comment does not list the options")
        note = f"left out: {', '.join(carried.left_out)}" if carried.left_out else ""
        match: Match = "different" if not set(carried.arguments) <= set(ours) else "close" if note else "same"
        return Aspect("options", _REPLAYED.sub("", theirs), _REPLAYED.sub("", listed), match, note)

    def _host(self) -> Iterator[Aspect]:
        theirs, ours = self._theirs.system.gpus, self._own_gpus()
        models = [
            None if each is None else ", ".join(g.model for g in each) or "none" for each in (theirs, ours)
        ]
        match = _alike(*models)
        note = "no such GPU here: tests that need one may be skipped" if theirs and not ours else ""
        yield Aspect(
            "gpu", models[0], models[1], "close" if theirs and ours and match != "same" else match, note
        )
        if theirs:
            drivers = theirs[0].driver, ours[0].driver if ours else "none"
            yield Aspect("gpu driver", *drivers, _versions_alike(*drivers), "always this host's")
        kernel = self._theirs.system.kernel
        yield Aspect(
            "kernel", kernel, platform.release(), _alike(kernel, platform.release()), "always this host's"
        )

    def _own_gpus(self) -> list[Gpu]:
        if self._ours or not self._options.demanded_gpus:
            return self._ours.system.gpus or [] if self._ours else []
        rows = [row.rpartition(", ") for row in dict.fromkeys(gpus.query("gpu_name,driver_version"))]
        return [Gpu(count=1, vendor="NVIDIA", model=model, driver=driver) for model, _, driver in rows]


def pull_requests(request: BuildRequest, option: str) -> dict[int, str]:
    """Each with the commit or date that it is taken at, if any."""
    values = [str(argument.value) for argument in arguments.parse(request.eb_args) if argument.name == option]
    specs = [spec.partition("@") for value in values for spec in value.split(",")]
    return {int(number): pin for number, _, pin in specs}


def _listed(numbers: Iterable[int | None]) -> str:
    return ", ".join(f"#{number}" for number in numbers if number) or "no pull request"


def _alike(theirs: str | None, ours: str | None) -> Match:
    return "unknown" if not (theirs and ours) else "same" if theirs == ours else "different"


def _versions_alike(theirs: str | None, ours: str | None, telling_parts: int = 2) -> Match:
    """Two versions are close if they differ only after that many numbers."""
    match = _alike(theirs, ours)
    beginnings = {version_numbers(each or "")[:telling_parts] for each in (theirs, ours)}
    return "close" if match == "different" and len(beginnings) == 1 else match
