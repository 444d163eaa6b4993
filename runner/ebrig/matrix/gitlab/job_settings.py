"""The [gitlab] table of the settings."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from ebrig.core.request import matching
from ebrig.slurm.job_settings import JobSettingsTable, Lines, Minutes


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
