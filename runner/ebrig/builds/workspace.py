"""Where a run writes: its directory, the cache, and a scratch folder in the cache."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ebrig.cache.builds import BuildCache
from ebrig.core.files import outputs
from ebrig.core.files.publishing import scratch_folder, write_atomically
from ebrig.core.masking import Secrets
from ebrig.core.model import Model
from ebrig.core.run_directory import RunDirectory


@dataclass(frozen=True)
class Workspace:
    directory: RunDirectory
    cache: BuildCache
    secrets: Secrets  # to be kept out of all that is written
    resources: ExitStack = field(default_factory=ExitStack)  # released when the run lets go of the cache

    @cached_property
    def scratch(self) -> Path:
        folder = self.resources.enter_context(scratch_folder(self.cache.directory / "work"))
        outputs.mark_cache(self.cache.directory)  # it may be new
        return folder

    def write(self, name: str, record: Model) -> None:
        text = self.secrets.mask_model(record).model_dump_json(indent=2)
        write_atomically(self.directory.path / name, text + "\n")
