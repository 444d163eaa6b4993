"""From a request to its target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ebrig.builds.agent import AgentRunner
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.monitor import Monitor
from ebrig.builds.resolve import checks, host_configuration, mount_inputs, mounts, work_directory
from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.builds.resolve.cpu import choose_cpu, cpu_warnings
from ebrig.builds.resolve.easyconfigs import EasyconfigFinder, RequestedEasyconfig
from ebrig.builds.resolve.gpus import probe_gpus
from ebrig.builds.resolve.provenance import Provenance
from ebrig.builds.resolve.runtime import check_fit, ensure_runtime
from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.builds.workspace import Workspace
from ebrig.core.container import GpuRequest, Image
from ebrig.core.errors import UsageError
from ebrig.core.host import emulation, gpus
from ebrig.core.plan import Input
from ebrig.core.report import EngineInfo, Gpu
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import REQUEST, RunDirectory
from ebrig.core.secrets import inherited, is_secret
from ebrig.easybuild import optarch, releases
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks
from ebrig.engines import Engine
from ebrig.images import commands as images
from ebrig.images import inventory
from ebrig.jobs.slurm import variables_of_this_job


@dataclass(frozen=True)
class Target:
    agent: AgentRunner  # the engine and the image
    tasks: AgentTasks
    release: Release
    gpus: Sequence[Gpu]
    easyconfigs: Sequence[RequestedEasyconfig]
    stage: StagedInputs
    stacks: StackModules
    mounts: Mapping[str, Input]  # the user's, by their paths in the container


@dataclass(frozen=True)
class Resolver:
    """`resolve` is the whole step. A shell and the job of one build take only some parts of it."""

    request: BuildRequest
    images: ImageSupply
    workspace: Workspace
    monitor: Monitor
    known: Provenance

    def resolve(self, declared_arch: str | None = None) -> Target:
        """`declared_arch` is one to plan for in this run's image, which is of another."""
        options, workspace, monitor = self.request.options, self.workspace, self.monitor
        if options.slurm_env and not variables_of_this_job():
            remedy = "Run ebrig inside a job, or add --executor slurm."
            raise UsageError(
                "--slurm-env passes on the variables of a Slurm job, and this is not one.", remedy
            )
        easyconfigs = self.find_easyconfigs()
        monitor.warn(host_configuration.findings(self.request))
        gpu_request = gpus.request(options.demanded_gpus)
        engine, release = self.connect(), self.obtain_release()
        stage = StagedInputs(
            workspace.scratch / "inputs", options, easyconfigs, release.easyconfigs, self.request.last_resort
        )
        agent, tasks = self.prepare_image(engine, stage.root, gpu_request)
        tasks = replace(tasks, declared_arch=declared_arch)
        monitor.warn(cpu_warnings(choose_cpu(options), self.images.source.arch))
        if gpu_request:
            self.known.gpus = probe_gpus(agent, tasks)
        stacks = StackModules(tasks.stack_module_paths, workspace.cache.directory, monitor.watchdog.check)
        return Target(
            agent, tasks, release, self.known.gpus, easyconfigs, stage, stacks, self.read_mounts(tasks)
        )

    def connect(self) -> Engine:
        source = self.images.source
        engine = images.connect(self.request.options, source.needs_apptainer)
        engine.remove_orphans()
        self.known.engine = EngineInfo(name=engine.name, version=engine.version)
        self._record_choice(engine=engine.name)
        source.render(engine.recipe_format)  # refused, if at all, before anything is fetched
        emulation.check(source.arch)
        return engine

    def prepare_image(
        self, engine: Engine, inputs: Path, gpu_request: GpuRequest | None
    ) -> tuple[AgentRunner, AgentTasks]:
        options, workspace, known = self.request.options, self.workspace, self.known
        release, cpu = self.obtain_release(), choose_cpu(options)
        image = self.images.ensure(engine, self.images.source, self._earlier_image(engine))
        known.image, known.cpu = image, cpu
        work_dir = workspace.resources.enter_context(work_directory.on_own_disk(options, workspace.scratch))
        agent = AgentRunner(workspace, self.monitor, engine, image, work_dir)
        given = mounts.arrange(options, workspace.scratch)
        self.monitor.warn(given.findings())
        runtime, known.facts = ensure_runtime(agent, release, options, cpu.qemu_model)
        if inventory.known_packages(image, workspace.cache.directory) is None:
            inventory.note_packages(image, known.facts.packages, workspace.cache.directory)
        check_fit(known.facts, release, self.images.source.arch)
        known.optarch = cpu.optarch and optarch.for_release(cpu.optarch, release.version)
        variables = checks.variables(options)
        secret = {name for name, value in variables.items() if is_secret(name, value, options.not_secret)}
        return agent, AgentTasks(
            options=options,
            variables=variables,
            unrecorded=[name for name in variables if name in secret | inherited(options)],
            facts=known.facts,
            runtime=runtime,
            shipped=release.easyconfigs,
            inputs=inputs,
            easybuild=release.version,
            optarch=known.optarch,
            qemu_model=cpu.qemu_model,
            gpus=gpu_request,
            user_mounts=given.mounts,
            mount_scans=given.scans,
            covers=given.covers,
            needs_root=bool(given.reason_for_root),
            slurm_variables=variables_of_this_job() if options.slurm_env else {},
        )

    def read_mounts(self, tasks: AgentTasks) -> dict[str, Input]:
        resumed = RunDirectory.of(self.request.resume).path if self.request.resume else None
        return mount_inputs.of(tasks.options, tasks.mount_scans, resumed, self.monitor.watchdog.check)

    def find_easyconfigs(self) -> list[RequestedEasyconfig]:
        options, directory, monitor = self.request.options, self.workspace.directory, self.monitor
        checkouts = Checkouts(
            options,
            directory,
            lambda: self.workspace.scratch,
            monitor.progress,
            monitor.watch,
            self.obtain_release,
        )
        self.known.changes = checkouts.changes  # it grows as they are fetched
        finder = EasyconfigFinder(
            options, self.obtain_release, lambda: directory.inputs() / "stdin.eb", checkouts
        )
        found, repeatable = finder.find(self.known.request)
        self.known.request = repeatable.replace(options=self.known.request.options)
        self.known.names = [each.name for each in found]
        return found

    def obtain_release(self) -> Release:
        if not (release := self.known.release):
            release = releases.obtain(self.request.options, self.monitor.progress, self.monitor.watch)
            self.known.release = release
            if release.commits:
                self._record_choice(easybuild=",".join(release.commits))
        return release

    def _earlier_image(self, engine: Engine) -> Image | None:
        earlier, source = self.request.earlier_image, self.images.source
        # Pins take an image of any recipe, so a job may be told of such a one.
        if not earlier or not earlier.recipe_sha256:
            return None
        if earlier.recipe_sha256 != source.digest() and not (source.pins and earlier.os == source.name):
            return None
        held = engine.find_image(earlier.reference)
        is_ours = held and held.labels.get(inventory.RECIPE) == earlier.recipe_sha256
        return held if held and is_ours and held.digest == earlier.digest else None

    def _record_choice(self, **chosen: str) -> None:
        """What was left to ebrig is written down as it was settled."""
        self.known.request = self.known.request.with_options(**chosen)
        self.workspace.write(REQUEST, self.known.request)
