"""What EasyBuild leaves of the run that made an installation: times, hosts, paths and the environment."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ebrig.core.files.trees import reached_without_links, read_regular

NOTE = "easybuild/ebrig-logs.json"  # the agent writes it under a --logfile-format of the site's
# The names that they have in the folder of logs.
USUAL = r"reprod(_[\d_]+)?|easybuild-.*\.log(\..*)?|.*_test_report\.md|.*-easybuild-devel(\.lua)?"
_LONGEST_NOTE = 4096


@dataclass(frozen=True)
class SiteLogs:
    """Patterns for paths below the prefix. A cached build may have had another format than its user."""

    note: str
    folder: str
    log: str
    test_report: str

    @classmethod
    def of(cls, root: Path, installation: str) -> Self | None:
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            if reached_without_links(root, note := f"{installation}/{NOTE}"):
                log = json.loads(read_regular(root / note, _LONGEST_NOTE))["log"]
                paths = note, log.rpartition("/")[0], log, f"{log.rpartition('.')[0]}_test_report.md"
                return cls(*map(_pattern, paths))
        return None

    @property
    def records(self) -> str:
        """With the endings of a log that is rotated or compressed."""
        logs = rf"{self.log}(\.\d+)?(\.[A-Za-z]\w*)?"
        return f"{self.note}|{self.folder}/({USUAL})|{logs}|{self.test_report}"


def pattern_for(root: Path, installation: str) -> re.Pattern[str]:
    """It matches the whole of their paths below `root`, and of what is in them."""
    own = SiteLogs.of(root, installation)
    patterns = [f"{re.escape(installation)}/easybuild/({USUAL})", *([own.records] if own else [])]
    return re.compile(f"({'|'.join(patterns)})(/.*)?")


def _pattern(template: str) -> str:
    return re.escape(template).replace(r"%\(date\)s", r"\d{8}").replace(r"%\(time\)s", r"\d{6}")
