"""The [gitlab] and [github] tables of the settings."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from ebrig.core.request import Repeatable, matching
from ebrig.jobs.settings import JobSettingsTable, Lines, Minutes


class IdToken(BaseModel, extra="forbid"):
    aud: str | list[str]


_VariableName = Annotated[str, matching(r"[A-Za-z_]\w*", "the name of a variable")]


class GitLabJob(JobSettingsTable):
    tags: Lines = ()
    timeout: Minutes = 24 * 60
    cache_dir: str | None = None  # on the runner
    scheduler_parameters: str | None = None
    id_tokens: dict[_VariableName, IdToken] = {}
    variables: dict[_VariableName, Annotated[str, BeforeValidator(str)]] = {}
    keep_artifacts: Minutes = 30 * 24 * 60
    after_export: Lines = ()  # shell commands, which find the bundle's path in $BUNDLE


class GitHubJob(JobSettingsTable):
    runs_on: Lines = ()
    install: str | None = None  # what pipx is given, on a runner that has no ebrig
    timeout: Minutes = 6 * 60
    variables: dict[_VariableName, Annotated[str, BeforeValidator(str)]] = {}
    secrets: Annotated[tuple[_VariableName, ...], Repeatable] = ()
    keep_artifacts: Minutes = 30 * 24 * 60
    branches: Lines = ("main",)  # a push to one of these builds everything, and fills the cache
