"""What a run has learnt of the system that it ran on, however far it got."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ebrig.builds.resolve.cpu import CpuChoice
from ebrig.core.container import Image
from ebrig.core.report import Change, EngineInfo, Finding, Gpu
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild.events import Configuration, ImageFacts
from ebrig.easybuild.releases import Release
from ebrig.images.source import ImageSource


@dataclass
class Provenance:
    """A step fills it in as it goes, so that the report names a fact even if that step then fails."""

    request: BuildRequest  # as it can be made again
    directory: RunDirectory
    source: ImageSource | None
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    names: Sequence[str] = ()  # of the requested easyconfigs
    engine: EngineInfo = field(default_factory=EngineInfo)
    release: Release | None = None
    image: Image | None = None
    cpu: CpuChoice | None = None
    optarch: str | None = None
    changes: Sequence[Change] = ()
    gpus: Sequence[Gpu] = ()
    facts: ImageFacts | None = None
    planned_with: Configuration | None = None
    warnings: list[Finding] = field(default_factory=list)
