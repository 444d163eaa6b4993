"""`ebrig export --format sif|oci`: a bundle, verified in its run-time image, with its modules loaded."""

import shutil
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ebrig import engines
from ebrig.builds.resolve.checks import check_paths
from ebrig.bundle.archive.reader import opened
from ebrig.bundle.export import oci
from ebrig.bundle.verify import compatibility, coverage
from ebrig.bundle.verify.results import Results, Verification
from ebrig.bundle.verify.runtime_image import RuntimeImage, runtime_source
from ebrig.core.archive import compression
from ebrig.core.container import Image
from ebrig.core.errors import HostError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.engines import Engine
from ebrig.images.selection import options_with_system

_THE_SYSTEM = ("os", *BASE_CHOICES)
_THE_SITE = ("arch", "mirror", "ca_certificate")


def write_image(
    packed: Path, output: Path, form: str, options: Options, progress: Progress, watchdog: Watchdog
) -> tuple[str | None, list[Finding], list[Finding]]:
    """Returns the image's name, the faults that kept it from being written, and what else was found."""
    tick = watchdog.check
    source, cache = runtime_source(options), cache_directory(options)
    with scratch_in_cache(cache) as scratch, opened(packed, tick) as bundle:
        manifest, results = bundle.manifest, Results(Verification(bundle=bundle.name))
        packer = _apptainer(options, "sif", scratch) if form == "sif" else None
        (cache / "logs").mkdir(exist_ok=True)
        (log_path := cache / "logs" / f"export-{source.name}-{source.arch}.log").unlink(missing_ok=True)
        site = RuntimeImage(source, options, lambda _: log_path, progress, watchdog)
        base = site.image_for(bundle)
        checks = site.set_up(bundle, base, scratch, results)
        if compatibility.check_architecture(manifest, checks.probe.facts.arch, results):
            checks.run(None)
        variables = {} if results.faults else checks.environment()
        if results.faults:
            return None, results.faults, results.notes
        results.notes += coverage.on_modules_not_loaded(checks.subject, checks.probe, results)

        progress.phase("Writing the image")
        reference = oci.reference_for([each for each in manifest.software if each.requested][-1].load_as)
        archive = scratch / "image.tar" if packer else output
        with site.log("layers") as log:
            watch = Watch(log.write, tick)
            try:
                layers = _layers(site.engine, base, options, scratch, watch)
                layers = oci.with_software(layers, checks.subject, variables, scratch, tick)
                method = compression.method_for(archive.name)
                with (
                    archive.open("wb") as file,
                    compression.compressing(file, method) if method else nullcontext(file) as stream,
                ):
                    oci.write(layers, reference, source.arch, stream, tick)
                if packer:
                    shutil.move(_converted(packer, archive, source.arch, watch), output)
            except HostError as error:
                error.evidence = error.evidence or log.tail(5)
                raise
    if manifest.left_out:
        message = f"The image runs only with {', '.join(map(str, options.stack))} mounted, as it was built."
        results.note(Finding(kind="stack", message=message))
    return None if packer else reference, [], results.notes


def image_options(ran: Options, flags: Mapping[str, Any]) -> Options:
    """The run's own system, unless another is named."""
    kept = [*_THE_SITE, *(() if flags.keys() & _THE_SYSTEM else _THE_SYSTEM)]
    kept += ["os"] * ("image" not in flags and "recipe" not in flags)
    options = options_with_system(
        {name: value for name in kept if (value := getattr(ran, name))} | dict(flags)
    )
    check_paths(options.replace(prefix=ran.prefix, mount=()))
    return options


def _layers(engine: Engine, image: Image, options: Options, scratch: Path, watch: Watch) -> oci.Layers:
    if not (content := engine.file_of(image)):
        engine.save(image, scratch / "saved.tar", watch)
        return oci.of_saved_image(scratch / "saved.tar", scratch, watch.tick)
    if content.is_file():
        content = _converted(_apptainer(options, "sandbox", scratch), content, str(options.arch), watch)
    return oci.of_sandbox(content, scratch, watch.tick)


def _apptainer(options: Options, image_format: str, scratch: Path) -> Engine:
    """With a store of its own, which goes with the scratch folder."""
    update = {"engine": "apptainer", "apptainer_format": image_format}
    return engines.connect(options.replace(**update), scratch / image_format)


def _converted(apptainer: Engine, path: Path, arch: str, watch: Watch) -> Path:
    apptainer.restore(path, "converted", arch, {}, watch)
    image = apptainer.find_image("converted")
    content = image and apptainer.file_of(image)
    assert content
    return content
