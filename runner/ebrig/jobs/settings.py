"""What a job asks a batch system for. The table of the settings has the name of that system."""

import math
import re
import sys
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

from ebrig.core.host import machine
from ebrig.core.model import Model
from ebrig.core.request import Repeatable, matching, seconds_in


def _minutes(value: Any) -> int:
    text = str(value).strip()
    if re.fullmatch(r"[\d.]+|\d+:\d+", text):
        raise ValueError(f"'{value}' has no unit. Write it as 45m, 4h, 04:00:00 or 2-12:00:00.")
    if with_days := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text):
        text = "{}d{}h{}m{}s".format(*with_days.groups("0"))
    return math.ceil(seconds_in(text) / 60)


def _memory(value: Any) -> str:
    return re.sub(r"\s|I?B$", "", str(value).upper())


Minutes = Annotated[int, BeforeValidator(_minutes), PlainSerializer(lambda minutes: f"{minutes}m")]
_Name = Annotated[str, BeforeValidator(str), matching(r"[\w.,@+-]+", "a name")]
Lines = Annotated[tuple[Annotated[str, matching(r"[^\0]+", "a line of text")], ...], Repeatable]


class JobSettingsTable(Model):
    model_config = ConfigDict(extra="forbid", frozen=True)

    before_script: Lines = ()  # shell commands
    command: Lines = ()  # the words that start ebrig there


class JobTable(JobSettingsTable):
    partition: _Name | None = None
    account: _Name | None = None
    time: Minutes | None = None
    cores: Annotated[int, Field(ge=1)] | None = None
    memory: (
        Annotated[str, BeforeValidator(_memory), matching(r"\d+[KMGT]|0", "a size such as 64G")] | None
    ) = None
    gpus: Annotated[str, BeforeValidator(str), matching(r"([\w.-]+:)?\d+", "N or TYPE:N")] | None = None
    max_jobs: Annotated[int, Field(ge=1)] | None = None  # that this user may have in the queue
    options: Annotated[tuple[Annotated[str, matching(r"-[^\0]+", "an option")], ...], Repeatable] = ()

    @property
    def memory_mib(self) -> int | None:
        size = self.memory if self.memory != "0" else None  # which asks for all of a node's
        return math.ceil(int(size[:-1]) * 1024.0 ** ("KMGT".index(size[-1]) - 1)) if size else None

    def with_gpus(self, demanded: str | None) -> Self:
        """One for each id, unless the settings say how many."""
        return self.replace(gpus=demanded and (self.gpus or str(len(demanded.split(",")))))


class Resources(JobTable):
    """Of one job."""

    parallel: int = 1  # as many compilers as fit
    has_most_time: bool = False  # that its partition allows

    @classmethod
    def of(cls, table: JobTable, arch: str | None) -> Self:
        # This host's Python cannot run on a node of another architecture. Without -P, a file in the user's
        # folder could take the place of one of our modules.
        usual = (sys.executable, "-P", "-m", "ebrig") if arch == machine.architecture() else ("ebrig",)
        return cls().replace(**dict(table) | {"command": table.command or usual})
