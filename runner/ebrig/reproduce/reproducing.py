"""`ebrig reproduce`: first what can be said at once, then the build and the verdict."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ebrig.builds.building import build_and_report
from ebrig.builds.sameness.comparing import Built
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import UsageError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.host import cpu, machine
from ebrig.core.lock import LOCK, Lock, Pins
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress, Questions
from ebrig.core.report import Finding, Report
from ebrig.core.request import BuildRequest, Options, TheirBuilds
from ebrig.core.run_directory import RunDirectory
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import cache_directory, load_options
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.core.text import at_most
from ebrig.easybuild import arguments, history, releases
from ebrig.images.selection import options_with_system
from ebrig.reports import comparison, stored
from ebrig.reproduce import exactness, fidelity, locked, replay
from ebrig.reproduce.attempt import Chooser, Overrides
from ebrig.reproduce.reading import ReportReader, Thread, add_log
from ebrig.reproduce.replay import Replay
from ebrig.reproduce.result import Chosen, Reproduction, bytes_compared, judge

_MOST_DIFFERENCES = 30
_WHAT_TO_BUILD = "Give the easyconfig as the second argument, or add --from-pr N."


class Reproducer:
    def __init__(
        self,
        source: str,
        overrides: Overrides,
        pick: int | None,
        their_log: Path | None,
        progress: Progress,
        questions: Questions,
        bundle: Built | None = None,
    ) -> None:
        """A `bundle` is what `source` names, opened."""
        if source == "-" and str(their_log) == "-":
            raise UsageError("The report and the log cannot both come from standard input.")
        options = load_options(overrides.flags)
        self._questions = questions
        self._overrides = overrides.checked(options)
        self._chooser = Chooser(options, progress, Watchdog())

        reader = ReportReader(options, progress)
        self._thread = Thread.of_lock(bundle.lock) if bundle else reader.read(source)
        self._picked = _pick(self._thread, pick, questions)
        self._theirs = self._thread.reports[self._picked - 1]
        reader.follow(self._theirs)
        if their_log:
            add_log(self._theirs, their_log)
        self._cache = cache_directory(options)
        self._built = bundle
        self._their_options: Options | None = None
        self._replay = self._replay_of(self._thread, options)
        self._choose(fetches=False)

    def settle(self) -> None:
        """Before a real run: find out what to build, and have the EasyBuild that was chosen."""
        if not self._names_something():
            answer = self._questions.ask("The report names no easyconfig. Which one, or which pull request?")
            if not answer:
                raise UsageError("The report does not name its easyconfig.", _WHAT_TO_BUILD)
            if number := re.fullmatch(r"#?(\d+)", answer):
                self._overrides = replace(
                    self._overrides, eb_args=[*self._overrides.eb_args, f"--from-pr={number[1]}"]
                )
            else:
                self._overrides = replace(self._overrides, easyconfigs=[answer])
        self._choose(fetches=True)

    def summary(self, ours: Report | None = None, our_lock: Lock | None = None) -> Reproduction:
        request, options = self._request, self._request.options
        easyblock_prs = fidelity.pull_requests(request, "include-easyblocks-from-pr")
        chosen = Chosen(
            **options.model_dump(include={"os", "arch", "easybuild", "python", "gpus"}),
            optarch=options.compile_for or options.optarch,
            compile_only=bool(options.compile_for),
            easyblock_prs=self._theirs.easybuild.easyblock_prs if self._replay else list(easyblock_prs),
            pull_requests=list(fidelity.pull_requests(request, "from-pr")),
            easyconfigs=list(request.easyconfigs),
            eb_args=list(request.eb_args),
        )
        return Reproduction(
            request=chosen,
            fidelity=[
                *fidelity.Fidelity(self._attempt, request, ours).table(),
                *(exactness.aspects(self._built.lock, our_lock, options) if self._built else ()),
            ],
            picked=self._picked,
            known=self._known(),
            left_out=self._attempt.carried.left_out,
            command=ours.run.command
            if ours and ours.run
            else shlex.join(without_secrets(request).to_arguments()),
            theirs=self._theirs,
            report=ours,
        )

    def confirm(self) -> None:
        confirm_emulation(self._request.options, self._request.easyconfigs, self._questions)

    def run(self, progress: Progress) -> Reproduction:
        request, built = self._request, self._built
        chose_a_base = any(getattr(request.options, name) for name in BASE_CHOICES)
        earlier = None if chose_a_base or self._thread.lock else self._theirs.image
        ours = build_and_report(request.replace(earlier_image=earlier), progress)
        assert ours.run
        run = Path(ours.run.directory)
        again = Built.in_run(run, ours, BuildCache(self._cache)) if built and (run / LOCK).exists() else None
        result = self.summary(ours, again.lock if again else None)
        doubts = fidelity.Fidelity(self._attempt, request, ours).doubts() if comparison.passed(ours) else []
        result.verdict, result.reason = judge(self._theirs, ours, doubts)
        lacks = list(dict(locked.lacking(built.lock, request.options, None))) if built else []
        if self._thread.lock and any(each.masked for each in self._thread.lock.files.values()):
            lacks.append("the secrets in their files")
        sources_differ = any((row.aspect, row.match) == ("sources", "different") for row in result.fidelity)
        if sources_differ and any(each.kind == "checksum" for each in ours.findings):
            lacks.append("their sources")
        if lacks and result.verdict in ("different-failure", "not-reproduced"):
            result.verdict, result.reason = (
                "inconclusive",
                f"{result.reason} But this run did not have {', '.join(lacks)}.",
            )
        if built and again:
            progress.phase("Comparing the files")
            result.identical = bytes_compared(built, again, ours)
            result.differences = [each for build in ours.builds for each in build.differences]
            stored.save(ours, run)
        text = result.model_dump_json(indent=2, exclude={"report"})
        write_atomically(run / "reproduction.json", text + "\n")
        return result

    def _replay_of(self, thread: Thread, options: Options) -> Replay | None:
        if thread.lock:
            self._built = self._built or Built(thread.lock, BuildCache(self._cache))
            return replay.of_lock(thread.lock, options)
        if not thread.run or not (replayed := replay.of(thread.run, options)):
            return None
        if (thread.run / LOCK).exists():
            self._built = Built.in_run(thread.run, self._theirs, BuildCache(self._cache))
            self._their_options, replayed.lock = (
                RunDirectory(thread.run).read_request().options,
                self._built.lock,
            )
            # Only the lock has the files that came with their EasyBuild.
            if "easybuild" not in self._overrides.flags:
                folder = locked.laid_out(replayed.lock, self._cache)
                replayed.settings["robot_path"] += map(str, locked.searched_folders(folder))
        return replayed

    def _choose(self, fetches: bool) -> None:
        self._attempt = self._chooser.choose(self._theirs, self._overrides, self._replay, fetches)
        options = options_with_system(self._attempt.settings).replace(reuse=False)
        lock = self._built and self._built.lock
        if lock and lock.image.made_from == "bootstrap" and options.os == lock.system.os:
            options = options.replace(
                bootstrap=options.bootstrap or not any(getattr(options, n) for n in BASE_CHOICES)
            )
        self._request = BuildRequest(
            easyconfigs=tuple(self._attempt.easyconfigs),
            eb_args=tuple(self._attempt.eb_args),
            options=options,
            theirs=self._their_builds() if options.remote_cache else None,
            pins=locked.pins(lock, options, bool(self._overrides.easyconfigs)) if lock else Pins(),
        )
        releases.check_choice(self._request.options.easybuild)

    def _their_builds(self) -> TheirBuilds | None:
        """Their entries serve only if the user has not chosen another CPU target."""
        used, microarch = self._theirs.remote_cache, self._theirs.system.microarch
        if not used or microarch not in cpu.targets() or "optarch" in self._overrides.flags:
            return None
        image_id = used.image_id if re.fullmatch(r"[0-9a-f]{32}", used.image_id or "") else None
        return TheirBuilds(optarch=self._attempt.carried.optarch, microarch=str(microarch), image_id=image_id)

    def _names_something(self) -> bool:
        given = {argument.name for argument in arguments.parse(self._request.eb_args)}
        return bool(self._request.easyconfigs or given & {"from-pr", "from-commit", "easystack"})

    def _known(self) -> list[Finding]:
        known = [finding for finding in self._theirs.findings if finding.kind not in ("stand-in", "emulated")]
        known += _against_passing(self._theirs, self._thread.reports)
        if self._built:
            known += locked.findings(self._built.lock, self._request.options, self._their_options)
        used, ours = self._theirs.remote_cache, self._request.options.remote_cache
        if used and used.urls and set(used.urls).isdisjoint(ours):
            message = f"Their run used the remote cache {used.urls[0]}, which may hold its dependencies."
            flags = shlex.join(["--remote-cache", used.urls[0], "--trust", "KEY.pub"])
            advice = f"If you trust its builder, get their public key and add: {flags}"
            known.append(Finding(kind="remote-cache", message=message, advice=advice))
        if not self._names_something():
            message = "The report does not name its easyconfig."
            known.append(Finding(kind="no-easyconfig", message=message, advice=_WHAT_TO_BUILD))
        return known


def confirm_emulation(options: Options, names: Sequence[str], questions: Questions) -> None:
    needs_toolchain = not names or any(map(history.toolchain_of, names))
    if options.arch != machine.architecture() and needs_toolchain and not options.stack:
        question = f"Building a toolchain for {options.arch} under emulation can take days. Continue?"
        if not questions.confirm(question):
            raise UsageError("Nothing was started.", f"Use a {options.arch} host, or give --arch.")


def _pick(thread: Thread, pick: int | None, questions: Questions) -> int:
    count = len(thread.reports)
    if pick is not None and not 1 <= pick <= count:
        raise UsageError(f"--pick {pick}: there {'is 1 report' if count == 1 else f'are {count} reports'}.")
    named = [n for n, report in enumerate(thread.reports, 1) if any(report is each for each in thread.named)]
    if pick or len(named) == 1:
        return pick or named[0]
    failed = [number for number in named if thread.reports[number - 1].status == "failed"]
    return questions.pick(
        "Which report?", list(map(comparison.describe, thread.reports)), (failed or named)[-1]
    )


def _against_passing(theirs: Report, thread: Sequence[Report]) -> list[Finding]:
    nearest = comparison.nearest_passing(theirs, thread) if theirs.status == "failed" else None
    if not nearest:
        return []

    def lines(separating: Sequence[comparison.Separation]) -> list[str]:
        return at_most(
            _MOST_DIFFERENCES,
            [f"{each.aspect}: {each.failing[0]}, against {', '.join(each.passing)}" for each in separating],
        )

    passing = list(filter(comparison.passed, thread))
    findings = []
    if len(passing) > 1 and (from_all := comparison.compare([theirs, *passing]).separating):
        message = f"Their report differs from all {len(passing)} passing ones in:"
        findings.append(Finding(kind="correlation", message=message, evidence=lines(from_all)))
    message = (
        f"The nearest passing report, number {nearest[0] + 1}, differs in{':' if nearest[1] else ' nothing.'}"
    )
    advice = "That is correlation, not proof of a cause."
    return [
        *findings,
        Finding(kind="correlation", message=message, evidence=lines(nearest[1]), advice=advice),
    ]
