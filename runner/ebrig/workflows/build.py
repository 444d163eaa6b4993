"""`ebrig build`: whatever happens once it has started, it ends with a report."""

import errno
import traceback
from collections.abc import Sequence
from pathlib import Path

from ebrig import engines
from ebrig.builds.bench import Bench
from ebrig.builds.graph import build_all
from ebrig.builds.planning import Planner
from ebrig.builds.runtime import ensure_runtime
from ebrig.builds.staging import Stage
from ebrig.builds.summary import Summary
from ebrig.builds.targets import Target, TargetFinder
from ebrig.config import cache_directory
from ebrig.easybuild import arguments, releases
from ebrig.easybuild.tasks import Setup
from ebrig.errors import EbrigError, HostError, UsageError
from ebrig.host import machine
from ebrig.model.plan import Node
from ebrig.model.progress import Progress
from ebrig.model.report import EngineInfo, Report
from ebrig.model.request import BuildRequest
from ebrig.process import Watch, Watchdog
from ebrig.reports import stored
from ebrig.runs.directory import RunDirectory
from ebrig.runs.secrets import Secrets, is_secret
from ebrig.store.publishing import scratch_folder, write_atomically
from ebrig.workflows import images
from ebrig.workflows import options as checked


def build(request: BuildRequest, progress: Progress) -> Report:
    """Raises UsageError, leaving nothing behind, if the request is refused."""
    run = _Run(request, progress)
    with run.watchdog.catching_signals():
        try:
            run.execute()
        except UsageError:
            run.directory.release()
            raise
        except EbrigError as error:
            run.summary.cut_short_by = error
        except Exception as error:
            run.summary.cut_short_by = _as_host_error(error)
        return run.finish()


class _Run:
    def __init__(self, request: BuildRequest, progress: Progress) -> None:
        self.options = options = request.options
        checked.check_paths(options)
        releases.check_choice(options.easybuild)
        self.variables = checked.variables(options)
        self.recipe = checked.recipe_for(options)
        self.secrets = Secrets(machine.proxies() | self.variables, _secret_arguments(request.eb_args))
        self.progress = progress
        self.watchdog = Watchdog(options.timeout)
        self.cache = cache_directory(options)
        subject = (
            Path(request.easyconfigs[0]).name.removesuffix(".eb") if request.easyconfigs else "easystack"
        )
        self.directory = RunDirectory.claim(options.out, f"{subject}-{options.os}")
        self.summary = Summary(self._without_secrets(request), self.directory)

    def execute(self) -> None:
        summary = self.summary
        finder = TargetFinder(self.options, self._release, lambda: self.directory.inputs() / "stdin.eb")
        targets, summary.request = finder.find(summary.request)
        summary.expected = [Node(id=t.name, path=t.name, easyconfig=t.name, requested=True) for t in targets]

        engine = engines.connect(self.options, self.cache)
        summary.engine = EngineInfo(name=engine.name, version=engine.version)
        used = summary.request.options.model_copy(update={"engine": engine.name})
        summary.request = summary.request.model_copy(update={"options": used})
        self._write("request.json", summary.request.model_dump_json(indent=2))
        self.recipe.base.check_usable(engine.recipe_format)
        release = self._release()

        with scratch_folder(self.cache / "work") as scratch:
            stage = Stage(scratch / "inputs", self.options, targets)
            log = self.directory.log("image")
            summary.image = images.ensure(
                engine, self.recipe, self.options, log, self.secrets, self.progress, self.watchdog
            )
            bench = Bench(
                engine,
                summary.image,
                self.directory,
                self.cache,
                scratch,
                self.secrets,
                self.progress,
                self.watchdog,
            )
            self._plan_and_build(bench, release, stage, targets)

    def _plan_and_build(
        self, bench: Bench, release: releases.Release, stage: Stage, targets: Sequence[Target]
    ) -> None:
        summary = self.summary
        runtime, summary.facts = ensure_runtime(bench, release)
        setup = Setup(
            options=self.options,
            variables=self.variables,
            unrecorded=[entry for entry in summary.request.options.env if "=" not in entry],
            facts=summary.facts,
            runtime=runtime,
            shipped=release.easyconfigs,
            inputs=stage.root,
            input_folders=stage.folders,
        )
        planner = Planner(bench, setup, stage)
        plan = planner.plan(targets)
        summary.expected, summary.planned_with = plan.nodes, planner.configured
        self._write("plan.json", plan.model_dump_json(indent=2))
        stage.save_used(self.directory.inputs())
        self.secrets.scrub(self.directory.inputs())
        for outcome in build_all(bench, setup, plan):
            summary.outcomes.append(outcome)

    def finish(self) -> Report:
        report = Report.model_validate_json(self.secrets.mask_text(self.summary.report().model_dump_json()))
        try:
            self.directory.tidy()
            stored.save(report, self.directory.path)
        except OSError as error:
            raise HostError(
                f"Could not write the report into {self.directory.path}: {error.strerror}.",
                "Free some space, or choose another --out.",
            ) from None
        return report

    def _release(self) -> releases.Release:
        if not self.summary.release:
            watch = Watch(self.progress.log, self.watchdog.check)
            self.summary.release = releases.obtain(self.options.easybuild, self.cache, self.progress, watch)
        return self.summary.release

    def _without_secrets(self, request: BuildRequest) -> BuildRequest:
        """A secret given as NAME=VALUE is recorded as NAME, which takes it from the environment."""
        pairs = [entry.partition("=") for entry in self.options.env]
        env = tuple(
            name if is_secret(name, value) else name + equals + value for name, equals, value in pairs
        )
        return request.model_copy(update={"options": self.options.model_copy(update={"env": env})})

    def _write(self, name: str, text: str) -> None:
        write_atomically(self.directory.path / name, self.secrets.mask_text(text) + "\n")


def _secret_arguments(words: Sequence[str]) -> list[str]:
    """Each is a list of HTTP headers; the secret is the last word of one."""
    values = [each.value or "" for each in arguments.parse(words) if each.name in arguments.SECRET_OPTIONS]
    return [
        line.split()[-1].rpartition(":")[2] for value in values for line in value.splitlines() if line.strip()
    ]


def _as_host_error(error: Exception) -> HostError:
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Check that --out and --cache-dir are writable and have room."
        return HostError(
            f"ebrig could not use a file: {error}.", remedy, kind="disk-full" if full else "host"
        )
    lines = "".join(traceback.format_exception(error)).splitlines()
    return HostError(
        f"ebrig itself failed: {error!r}.", "Please report this as a bug.", lines[-12:], kind="bug"
    )
