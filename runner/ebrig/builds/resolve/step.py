"""From a request to its target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ebrig.builds.actions import mounts as mount_inputs
from ebrig.builds.actions.factory import ActionFactory, image_identity
from ebrig.builds.agent import AgentRunner
from ebrig.builds.resolve import mounts, work_directory
from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.builds.resolve.cpu import choose_cpu, cpu_warnings
from ebrig.builds.resolve.easyconfigs import EasyconfigFinder, RequestedEasyconfig
from ebrig.builds.resolve.gpus import probe_gpus
from ebrig.builds.resolve.runtime import check_fit, ensure_runtime
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.builds.run import Run
from ebrig.builds.stacks.modules import StackModules
from ebrig.core.container import GpuRequest, Image
from ebrig.core.errors import UsageError
from ebrig.core.host import emulation, gpus
from ebrig.core.report import EngineInfo, Gpu
from ebrig.core.run_directory import REQUEST
from ebrig.core.secrets import inherited, is_secret
from ebrig.easybuild import optarch, releases
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks
from ebrig.engines import Engine
from ebrig.images import commands as images
from ebrig.slurm import environment


@dataclass(frozen=True)
class Target:
    agent: AgentRunner  # the engine and the image
    actions: ActionFactory
    release: Release
    gpus: Sequence[Gpu]
    easyconfigs: Sequence[RequestedEasyconfig]
    stage: StagedInputs
    stacks: StackModules

    @property
    def tasks(self) -> AgentTasks:
        return self.actions.tasks

    def with_gpus(self, request: GpuRequest, seen: Sequence[Gpu]) -> "Target":
        return replace(
            self, gpus=seen, actions=replace(self.actions, tasks=replace(self.tasks, gpus=request))
        )


def resolve(run: Run, declared_arch: str | None = None) -> Target:
    """`declared_arch` is one to plan for in this run's image, which is of another."""
    if run.options.slurm_env and not environment.of_this_job():
        remedy = "Run ebrig inside a job, or add --executor slurm."
        raise UsageError("--slurm-env passes on the variables of a Slurm job, and this is not one.", remedy)
    easyconfigs = find_easyconfigs(run)
    gpu_request = gpus.request(run.options.demanded_gpus)
    engine, release = connect(run), obtain_release(run)
    stage = StagedInputs(
        run.scratch / "inputs", run.options, easyconfigs, release.easyconfigs, run.request.last_resort
    )
    agent, tasks = prepare_image(run, engine, stage.root, gpu_request)
    tasks = replace(tasks, declared_arch=declared_arch)
    run.warn(cpu_warnings(choose_cpu(run.options), run.source.arch))
    if gpu_request:
        run.progress.phase("Looking for the GPUs from inside a container")
        run.note(gpus=probe_gpus(agent, tasks))
    stacks = StackModules(tasks.stack_module_paths, run.cache.directory, run.watchdog.check)
    return Target(
        agent, action_factory(run, agent, tasks), release, run.provenance.gpus, easyconfigs, stage, stacks
    )


def action_factory(run: Run, agent: AgentRunner, tasks: AgentTasks) -> ActionFactory:
    image = image_identity(run.source, agent.image, tasks.facts.packages)
    return ActionFactory.make(
        tasks, obtain_release(run), image, mount_inputs.of(run, tasks.mount_scans), run.request.theirs
    )


def connect(run: Run) -> Engine:
    engine = images.connect(run.options, run.source.needs_apptainer)
    engine.remove_orphans()
    run.note(engine=EngineInfo(name=engine.name, version=engine.version))
    _record_choice(run, engine=engine.name)
    run.source.render(engine.recipe_format)  # refused, if at all, before anything is fetched
    emulation.check(run.source.arch)
    return engine


def prepare_image(
    run: Run, engine: Engine, inputs: Path, gpu_request: GpuRequest | None
) -> tuple[AgentRunner, AgentTasks]:
    options, release, cpu = run.options, obtain_release(run), choose_cpu(run.options)
    image = run.ensure_image(engine, run.source, _earlier_image(run, engine))
    run.note(image=image, cpu=cpu)
    agent = AgentRunner(
        run, engine, image, run.resources.enter_context(work_directory.on_own_disk(options, run.scratch))
    )
    given = mounts.arrange(options, run.scratch)
    run.warn(given.findings())
    runtime, facts = ensure_runtime(run, agent, release, cpu.qemu_model)
    run.note(facts=facts)
    check_fit(facts, release, run.source.arch)
    run.note(optarch=cpu.optarch and optarch.for_release(cpu.optarch, release.version))
    secret = {name for name, value in run.variables.items() if is_secret(name, value, options.not_secret)}
    return agent, AgentTasks(
        options=options,
        variables=run.variables,
        unrecorded=[name for name in run.variables if name in secret | inherited(options)],
        facts=facts,
        runtime=runtime,
        shipped=release.easyconfigs,
        inputs=inputs,
        easybuild=release.version,
        optarch=run.provenance.optarch,
        qemu_model=cpu.qemu_model,
        gpus=gpu_request,
        user_mounts=given.mounts,
        mount_scans=given.scans,
        covers=given.covers,
        needs_root=bool(given.reason_for_root),
        slurm_variables=environment.of_this_job() if options.slurm_env else {},
    )


def find_easyconfigs(run: Run) -> list[RequestedEasyconfig]:
    checkouts = Checkouts(run.options, run.directory, lambda: run.scratch, run.progress, run.watch)
    finder = EasyconfigFinder(
        run.options, lambda: obtain_release(run), lambda: run.directory.inputs() / "stdin.eb", checkouts
    )
    try:
        found, repeatable = finder.find(run.provenance.request)
    finally:
        run.note(changes=checkouts.changes)
    run.note(
        request=repeatable.replace(options=run.provenance.request.options),
        names=[each.name for each in found],
    )
    return found


def obtain_release(run: Run) -> Release:
    if not (release := run.provenance.release):
        run.note(release=(release := releases.obtain(run.options, run.progress, run.watch)))
        if release.commits:
            _record_choice(run, easybuild=",".join(release.commits))
    return release


def _earlier_image(run: Run, engine: Engine) -> Image | None:
    earlier = run.request.earlier_image
    held = (
        engine.find_image(earlier.reference)
        if earlier and earlier.recipe_sha256 == run.source.digest()
        else None
    )
    return held if earlier and held and held.digest == earlier.digest else None


def _record_choice(run: Run, **chosen: str) -> None:
    """What was left to ebrig is written down as it was settled."""
    run.note(request=run.provenance.request.with_options(**chosen))
    run.write(REQUEST, run.provenance.request)
