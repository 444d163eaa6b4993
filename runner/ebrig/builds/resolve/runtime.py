"""EasyBuild and the agent, compiled once for each image, with what probing that image found."""

import shutil
from pathlib import Path

from ebrig.builds.agent import AgentRunner
from ebrig.core.choices import LAST_EASYBUILD_4, OLDEST_MODULES_TOOLS
from ebrig.core.errors import HostError, ImageError
from ebrig.core.files.hashing import files_digest, text_digest
from ebrig.core.files.publishing import locked, publishing
from ebrig.core.request import TargetOptions
from ebrig.core.resources import AGENT
from ebrig.core.settings import cache_directory
from ebrig.core.text import version_numbers
from ebrig.easybuild import tasks
from ebrig.easybuild.events import ImageFacts
from ebrig.easybuild.releases import Release

_FACTS = "image.json"


def ensure_runtime(
    agent: AgentRunner, release: Release, options: TargetOptions, qemu_model: str | None
) -> tuple[Path, ImageFacts]:
    files = [path for path in AGENT.iterdir() if path.suffix in (".py", ".sh")]
    key = text_digest(agent.image.digest, release.sha256, files_digest(AGENT, files), options.python or "")
    runtime = cache_directory(options) / "runtimes" / key[:24]
    if not runtime.is_dir():
        with locked(runtime, agent.monitor.watchdog.check):
            if not runtime.is_dir():
                agent.monitor.progress.phase(f"Preparing EasyBuild {release.version} for this image")
                with publishing(runtime) as draft:
                    release.copy_code(draft / "lib")
                    (draft / "lib" / "agent").mkdir()
                    for path in files:
                        shutil.copyfile(path, draft / "lib" / "agent" / path.name)
                    task = tasks.prepare(draft, options.python, qemu_model)
                    facts = _compile_and_probe(agent, release, task)
                    (draft / _FACTS).write_text(facts.model_dump_json())
    return runtime, ImageFacts.model_validate_json((runtime / _FACTS).read_bytes())


def check_fit(facts: ImageFacts, release: Release, arch: str) -> None:
    if facts.arch != arch:
        raise ImageError(f"The image is for {facts.arch}, not {arch}.", f"Give --arch {facts.arch}.")
    if not (tool := facts.modules_tool):
        remedy = "Install Lmod or Environment Modules in it, or have it set LMOD_CMD or MODULES_CMD."
        raise ImageError("No modules tool was found in the image.", remedy)
    oldest = OLDEST_MODULES_TOOLS.get(version_numbers(release.version)[0], {}).get(tool.name, "0")
    if version_numbers(tool.version) < version_numbers(oldest):
        raise HostError(
            f"The image has {tool.name} {tool.version}, and EasyBuild {release.version} needs {oldest}.",
            f"Choose another image, or --easybuild {LAST_EASYBUILD_4}.",
            kind="easybuild-mismatch",
        )


def _compile_and_probe(agent: AgentRunner, release: Release, task: tasks.Task) -> ImageFacts:
    try:
        record = agent.ask("prepare", task)
    except HostError as error:
        if said := next((line for line in error.evidence if line.startswith("ebrig: the image")), None):
            remedy = "Choose another --python, or another image."
            raise ImageError(f"T{said.removeprefix('ebrig: t')}.", remedy) from None
        raise
    if not record.ended_well or not record.image:
        python = f" on its Python {record.image.python}" if record.image else ""
        raise HostError(
            f"EasyBuild {release.version} does not start in this image{python}.",
            f"Choose another --easybuild or --python. The log is {agent.log_of('prepare')}.",
            agent.last_lines("prepare", 10),
            kind="easybuild-mismatch",
        )
    return record.image
