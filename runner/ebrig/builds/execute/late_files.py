"""A file in --sources that an easyblock asks for in the middle of a build, under a name that nobody foresaw.

That build gets it, and is not cached. The name is kept, so that the next action of that easyconfig lists it.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.builds.plan.own_files import place_of
from ebrig.builds.resolve.source_search import SourceSearch, is_signing_key
from ebrig.core.plan import NamedFile
from ebrig.core.request import Options
from ebrig.easybuild import layout
from ebrig.easybuild.events import AgentEvents


@dataclass
class LateFiles:
    options: Options
    folder: Path  # the files of the build
    given: list[NamedFile] = field(default_factory=list)
    _answered: int = 0

    def answer(self, record: AgentEvents) -> None:
        """The agent waits until its question has a file of its number."""
        for file in record.asked_for[self._answered :]:
            found = (at / name for at, name in SourceSearch(self.options.sources).everywhere(file))
            path = next((each for each in found if not is_signing_key(each, self.options.sign_key)), None)
            if path and not (copy := self.folder / place_of(file)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                copy.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
                self.given.append(file)
            (self.folder / f"{layout.ANSWER}{self._answered}").touch()
            self._answered += 1
