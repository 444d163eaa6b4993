"""`ebrig build`: whatever happens once it has started, it ends with a report."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

from ebrig.builds import hardware
from ebrig.builds.bench import Bench
from ebrig.builds.graph import build_all
from ebrig.builds.planning import Planner
from ebrig.builds.runtime import check_fit, ensure_runtime
from ebrig.builds.staging import Stage
from ebrig.builds.summary import Summary
from ebrig.builds.targets import Target, TargetFinder
from ebrig.config import cache_directory
from ebrig.easybuild import arguments, optarch, releases
from ebrig.easybuild.tasks import Setup
from ebrig.errors import EbrigError, HostError, UsageError, as_host_error
from ebrig.host import emulation, gpus
from ebrig.model.container import GpuRequest
from ebrig.model.plan import Node
from ebrig.model.progress import Progress
from ebrig.model.report import EngineInfo, Finding, Report
from ebrig.model.request import BuildRequest
from ebrig.process import Watch, Watchdog
from ebrig.reports import stored
from ebrig.runs.directory import RunDirectory
from ebrig.runs.log import Log
from ebrig.runs.secrets import Secrets, is_secret, without_secrets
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
            run.summary.cut_short_by = as_host_error(error)
        return run.finish()


class _Run:
    def __init__(self, request: BuildRequest, progress: Progress) -> None:
        self.options = options = request.options
        checked.check_paths(options)
        releases.check_choice(options.easybuild)
        self.variables = checked.variables(options)
        self.source = checked.image_source(options)
        checked.check_combination(options, self.source)
        self.cpu = hardware.choose_cpu(options)
        self.secrets = Secrets(self.variables, arguments.secrets_among(request.eb_args))
        self.progress = progress
        self.watchdog = Watchdog(options.timeout)
        self.cache = cache_directory(options)
        subject = (
            Path(request.easyconfigs[0]).name.removesuffix(".eb") if request.easyconfigs else "easystack"
        )
        self.directory = RunDirectory.claim(options.out, f"{subject}-{self.source.name}")
        recorded = request.model_copy(update={"options": without_secrets(options)})
        self.summary = Summary(recorded, self.directory, source=self.source, cpu=self.cpu)

    def execute(self) -> None:
        summary = self.summary
        finder = TargetFinder(self.options, self._release, lambda: self.directory.inputs() / "stdin.eb")
        targets, summary.request = finder.find(summary.request)
        summary.expected = [Node(id=t.name, path=t.name, easyconfig=t.name, requested=True) for t in targets]

        gpu_request = gpus.request(self.options.gpus) if self.options.gpus else None
        engine = images.connect(self.options, self.source.needs_apptainer)
        summary.engine = EngineInfo(name=engine.name, version=engine.version)
        used = summary.request.options.model_copy(update={"engine": engine.name})
        summary.request = summary.request.model_copy(update={"options": used})
        self._write("request.json", summary.request)
        self.source.render(engine.recipe_format)  # refused, if at all, before anything is fetched
        emulation.check(self.source.arch)
        release = self._release()

        with scratch_folder(self.cache / "work") as scratch:
            stage = Stage(scratch / "inputs", self.options, targets)
            with Log(
                self.directory.log("image"), images.proxy_secrets(self.options), self.progress.log
            ) as log:
                summary.image = images.ensure(
                    engine, self.source, self.options, log, self.progress, self.watchdog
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
            self._plan_and_build(bench, release, stage, targets, gpu_request)

    def _plan_and_build(
        self,
        bench: Bench,
        release: releases.Release,
        stage: Stage,
        targets: Sequence[Target],
        gpu_request: GpuRequest | None,
    ) -> None:
        summary = self.summary
        runtime, summary.facts = ensure_runtime(bench, release, self.options.python, self.cpu.qemu_model)
        check_fit(summary.facts, release, self.source.arch)
        summary.optarch = self.cpu.optarch and optarch.for_release(self.cpu.optarch, release.version)
        self._warn(hardware.cpu_warnings(self.cpu.optarch or "", self.cpu, self.source.arch))
        setup = Setup(
            options=self.options,
            variables=self.variables,
            unrecorded=[
                name
                for name, value in self.variables.items()
                if name in self.options.env or is_secret(name, value)
            ],
            facts=summary.facts,
            runtime=runtime,
            shipped=release.easyconfigs,
            inputs=stage.root,
            input_folders=stage.folders,
            optarch=summary.optarch,
            qemu_model=self.cpu.qemu_model,
            gpus=gpu_request,
        )
        summary.gpus = hardware.probe_gpus(bench, setup) if gpu_request else []
        planner = Planner(bench, setup, stage)
        plan = planner.plan(targets)
        if summary.gpus:
            self._warn(hardware.fit_to_gpus(plan, summary.gpus))
        summary.expected, summary.planned_with = plan.nodes, planner.configured
        self._write("plan.json", plan)
        stage.save_used(self.directory.inputs())
        self.secrets.scrub(self.directory.inputs())
        for outcome in build_all(bench, setup, plan):
            summary.outcomes.append(outcome)

    def finish(self) -> Report:
        report = self.secrets.mask_model(self.summary.report())
        try:
            self._save(report)
        except OSError as error:
            raise HostError(
                f"Could not write the report into {self.directory.path}: {error.strerror}.",
                "Free some space, or choose another --out.",
            ) from None
        return report

    def _save(self, report: Report) -> None:
        self.directory.tidy()
        try:
            stored.save(report, self.directory.path)
        except OSError:
            self.directory.drop_work()  # on a full disk, the report matters more
            stored.save(report, self.directory.path)

    def _warn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.summary.warnings.append(finding)
            self.progress.warning(finding)

    def _release(self) -> releases.Release:
        if not self.summary.release:
            watch = Watch(self.progress.log, self.watchdog.check)
            self.summary.release = releases.obtain(
                self.options.easybuild, self.cache, checked.proxies(self.options), self.progress, watch
            )
        return self.summary.release

    def _write(self, name: str, record: BaseModel) -> None:
        write_atomically(
            self.directory.path / name, self.secrets.mask_model(record).model_dump_json(indent=2) + "\n"
        )
