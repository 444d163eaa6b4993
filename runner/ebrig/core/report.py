"""The one record of a run. Every view of it, and the JSON Schema, derive from these classes."""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, Field

from ebrig.core.errors import EbrigError
from ebrig.core.model import Model

SCHEMA_VERSION = 1

Status = Literal["success", "failed", "partial", "error", "interrupted"]
Cause = Literal["time", "path", "host", "order", "unknown"]
BuildStatus = Literal["built", "cached", "failed", "skipped", "stopped", "interrupted"]


class _Section(Model):
    # Later releases add fields without raising the version; those pass through untouched.
    model_config = ConfigDict(
        extra="allow", use_attribute_docstrings=True, json_schema_serialization_defaults_required=False
    )


class Gpu(_Section):
    count: int
    vendor: str
    model: str
    driver: str | None = None
    compute_capability: str | None = None


class System(_Section):
    """What the build saw, probed inside the container."""

    os_name: str | None = None
    os_version: str | None = None
    arch: str | None = None
    cpu_model: str | None = None
    microarch: str | None = None
    """The CPU's name in archspec."""
    glibc: str | None = None
    python: str | None = None
    """The version of the Python that ran EasyBuild."""
    emulated: bool | None = None
    gpus: list[Gpu] | None = []
    hostname: str | None = None
    kernel: str | None = None
    cores: int | None = None
    memory_mib: int | None = None
    gcc: str | None = None
    """The version of the OS's own compiler."""
    modules_tool: str | None = None


class EngineInfo(_Section):
    name: str | None = None
    version: str | None = None


class ImageInfo(_Section):
    os: str | None
    """The catalogue entry; null with --image or --recipe."""
    reference: str
    digest: str
    base: str
    recipe_sha256: str | None
    note: str | None = None
    """How the image differs from the OS that was asked for, as when a rebuild stands in for RHEL."""
    packages: dict[str, str] = {}
    """Every OS package in the image and in the derived ones, with its version."""
    derived: str | None = None
    """The image that adds OS dependencies, of the last build that has one. Each build names its own."""


class EasyBuildInfo(_Section):
    version: str | None = None
    easyblock_prs: list[int] = []
    easyblocks_version: str | None = None
    commits: list[str] = []
    """Of the framework, the easyblocks and the easyconfigs, if they were fetched with git."""
    sha256: str | None = None
    """A hash of the framework's and the easyblocks' code."""
    optarch: str | None = None
    """The CPU target as EasyBuild got it; null for its default, the native CPU."""
    command_line: list[str] = []
    """The command of the first build that failed, or else of the last one."""
    configuration: list[str] = []
    """Every option of that command, defaults included."""
    environment: dict[str, str] = {}
    """The environment that it started in, without values taken from the host."""


class Step(_Section):
    name: str
    seconds: float


class FileHash(_Section):
    name: str
    sha256: str


class FailedCommand(_Section):
    text: str
    exit_code: int | None = None
    """Null if the command was still running."""
    directory: str | None = None
    """Inside the container."""


class CompilerCacheUse(_Section):
    hits: int
    misses: int


class FileDifference(_Section):
    path: str
    """Relative to the prefix."""
    cause: Cause
    where: str = ""
    """The place in the file, also within archives."""


class Build(_Section):
    easyconfig: str
    """The file name."""
    requested: bool | None = None
    status: BuildStatus
    failed_step: str | None = None
    """EasyBuild's name for the step; null if the failure came outside any step."""
    failed_extension: str | None = None
    """As in "six 1.16.0". After a sanity check, the names of all the extensions that failed it."""
    started: datetime | None = None
    seconds: float | None = None
    cores: int | None = None
    """The most that ebrig let it use; null if the user chose the number."""
    cpu_seconds: float | None = None
    largest_process_mib: int | None = None
    """The most memory that any one of its processes held."""
    hostname: str | None = None
    microarch: str | None = None
    """The CPU that built it; null under emulation."""
    slurm_job: str | None = None
    steps: list[Step] = []
    log: str | None = None
    """Relative to the run directory."""
    failed_tests: list[str] = []
    failed_checks: list[str] = []
    """The files, commands and extensions that failed its sanity check."""
    log_url: str | None = None
    """Where a parsed report says that the end of the log is."""
    module: str | None = None
    sha256: str | None = None
    """Of the easyconfig."""
    patches: list[FileHash] = []
    sources: list[FileHash] = []
    command_line: list[str] = []
    sanity_commands: list[str] = []
    """What its sanity check runs, for its extensions too."""
    compiler_flags: str | None = None
    """The CFLAGS that EasyBuild set."""
    failed_command: FailedCommand | None = None
    reason: str | None = None
    """Why it was skipped, or where it stopped."""
    tree: str | None = None
    """A requested build's installation, relative to the run directory."""
    cache_key: str | None = None
    """The entry that holds it, under builds/ in the cache directory, unless the run directory does."""
    origin: str | None = None
    """Where a cached build came from: local, stack, or the URL of a remote cache."""
    differs: list[str] = []
    """Under --keep-deps, which of hooks, easybuild, image and mounts were other when it was built."""
    resumed_from: str | None = None
    """The step from which --resume went on; null if it was built from the start."""
    ccache: CompilerCacheUse | None = None
    stack: str | None = None
    """The existing installation that it came from; its status is then cached."""
    derived_image: str | None = None
    """The image that adds its own OS dependencies and those of its dependencies."""
    identical: bool | None = None
    """Under --check or reproduce, whether another build gave the same files; null if none was compared."""
    differences: list[FileDifference] = []


class Finding(_Section):
    kind: str
    message: str
    evidence: list[str] = []
    advice: str = ""
    easyconfig: str | None = None

    @classmethod
    def of(cls, error: EbrigError) -> Self:
        return cls(kind=error.kind, message=error.message, evidence=error.evidence, advice=error.remedy)


class RunInfo(_Section):
    ebrig_version: str
    directory: str
    """Where the run was written."""
    command: str
    """The one shell command that runs it again."""
    author: str
    started: datetime
    finished: datetime
    signal: int | None = None
    """The signal that interrupted it."""


class Posted(_Section):
    """What one of EasyBuild's own reports says of itself."""

    author: str | None = None
    requested: int | None = None
    """How many easyconfigs were asked for."""
    pull_requests: list[int] = []
    easyblocks_commit: str | None = None
    full_report_url: str | None = None
    url: str | None = None
    """Of the comment, if it was read from GitHub."""
    account: str | None = None
    """Whose repository the pull request is in."""
    date: datetime | None = None
    """When the build started, or else when the comment was posted."""
    layout_since: str | None = None
    """The oldest release of EasyBuild that writes a comment like this one."""
    layout_before: str | None = None
    """The first release that no longer does."""


class Change(_Section):
    """A pull request or commit that the run took files from."""

    repository: str
    """easyconfigs or easyblocks."""
    pull_request: int | None = None
    commit: str
    base: str | None
    """The commit that it started from."""
    merge: str | None = None
    """GitHub's trial merge of that commit into its target. If there is one, the files are taken from it."""
    has_later_commits: bool = False
    files: list[str] = []
    """Added or changed; the run directory has them under changes/."""
    removed: list[str] = []


class Baseline(_Section):
    """A failed easyconfig, built as it was before the change."""

    easyconfig: str
    origin: str | None = None
    outcome: Literal["passes", "same-failure", "different-failure", "failed", "inconclusive", "absent"]
    directory: str | None = None
    """Its own run directory, relative to this one."""
    new_failures: list[str] = []
    """The tests, sanity checks or errors that fail with the change, and not without it."""


class RemoteCacheUse(_Section):
    """With these and the cache keys of its builds, another host can get what this run built on."""

    urls: list[str]
    image_id: str | None = None


class Report(_Section):
    """The result of building easyconfigs on one system."""

    schema_version: int = Field(default=SCHEMA_VERSION, ge=1, le=SCHEMA_VERSION)
    status: Status
    succeeded: int | None
    """As EasyBuild counts: builds that were built or stopped on request."""
    total: int | None
    """All builds but cached ones."""
    system: System = System()
    engine: EngineInfo = EngineInfo()
    easybuild: EasyBuildInfo = EasyBuildInfo()
    builds: list[Build] = []
    findings: list[Finding] = []
    """The likeliest cause first."""
    reductions: list[str] = []
    """The options that told EasyBuild to do less than a full build."""
    changes: list[Change] = []
    baselines: list[Baseline] = []
    image: ImageInfo | None = None
    remote_cache: RemoteCacheUse | None = None
    run: RunInfo | None = None
    posted: Posted | None = None
    """Only in a parsed report, which has null for all that its text did not say."""

    @property
    def exit_code(self) -> int:
        if self.status == "interrupted":
            return 128 + ((self.run and self.run.signal) or 2)
        return {"success": 0, "partial": 0, "failed": 1, "error": 3}[self.status]
