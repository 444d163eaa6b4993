"""EasyBuild and the agent, compiled once for each image, with what probing that image found."""

import shutil
from pathlib import Path

from ebrig.builds.bench import Bench
from ebrig.easybuild import tasks
from ebrig.easybuild.events import ImageFacts, Record
from ebrig.easybuild.releases import Release
from ebrig.errors import HostError
from ebrig.resources import AGENT
from ebrig.store.hashing import files_digest, text_digest
from ebrig.store.publishing import locked, publishing

_FACTS = "image.json"


def ensure_runtime(bench: Bench, release: Release) -> tuple[Path, ImageFacts]:
    key = text_digest(bench.image.digest, release.sha256, files_digest(AGENT, AGENT.glob("*.py")))
    runtime = bench.cache / "runtimes" / key[:24]
    if not runtime.is_dir():
        with locked(runtime, bench.watchdog.check):
            if not runtime.is_dir():
                with publishing(runtime) as draft:
                    _prepare(bench, release, draft)
    return runtime, ImageFacts.model_validate_json((runtime / _FACTS).read_bytes())


def _prepare(bench: Bench, release: Release, runtime: Path) -> None:
    bench.progress.phase(f"Preparing EasyBuild {release.version} for this image")
    release.copy_code(runtime / "lib")
    (runtime / "lib" / "agent").mkdir()
    for path in AGENT.glob("*.py"):
        shutil.copyfile(path, runtime / "lib" / "agent" / path.name)
    record = Record()
    bench.perform("prepare", tasks.prepare(runtime), bench.scratch / "prepare", record)
    if not record.ended_well or not record.image:
        raise HostError(
            f"EasyBuild {release.version} does not start in this image.",
            f"Choose another --easybuild or --os. The log is {bench.run.log('prepare')}.",
            bench.last_lines("prepare", 10),
            kind="easybuild-mismatch",
        )
    (runtime / _FACTS).write_text(record.image.model_dump_json())
