"""What the user asked for. Options are the same whether they came from flags, variables or files."""

import ipaddress
import math
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
)

from ebrig.core import choices
from ebrig.core.easybuild_options import anchored
from ebrig.core.errors import unknown
from ebrig.core.lock import Pins
from ebrig.core.model import Model
from ebrig.core.report import ImageInfo

# ebrig's own mounts, and what the image needs to run.
_RESERVED_TREES = ("/ebrig", "/proc", "/sys")
_RESERVED_FOLDERS = ("/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/sbin", "/tmp", "/usr", "/var")
TRUST_ANY = "any"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _one_of(what: str, names: tuple[str, ...]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(str(unknown(what, name, names)))
        return name

    return AfterValidator(check)


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"'{text}' is not {expected}.")
        return text

    return AfterValidator(check)


def _absolute(path: str | Path, info: ValidationInfo) -> Path:
    """Relative paths in a settings file start at that file's folder."""
    if not str(path).strip():
        raise ValueError("It is empty. Give a value, or leave it out.")
    folder = (info.context or {}).get("folder", "")
    return Path(os.path.abspath(os.path.join(folder, os.path.expanduser(path))))


def _name_or_path(text: str, info: ValidationInfo) -> str:
    path = _absolute(text, info)
    is_path = text.startswith(("/", ".", "~")) or os.path.exists(path)
    return str(path) if is_path else text


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _remote_cache(text: str, info: ValidationInfo) -> str:
    url = text.strip().removeprefix("file://")
    if "://" not in url:
        if re.match(r"[\w-]+(\.[\w-]+)*(\.[a-z]{2,}|:\d+)/", url) and not _absolute(url, info).exists():
            raise ValueError(f"'{url}' could be a registry or a folder. Write oci://{url} or ./{url}.")
        return str(_absolute(url, info))
    if "@" in urlsplit(url).netloc:
        raise ValueError("The URL must not hold a password. Use docker login, or ~/.netrc for a web server.")
    if url.startswith("http://") and not is_loopback(url):
        raise ValueError(f"'{url}' is plain HTTP, which is allowed only on loopback. Use https://.")
    host, url = r"(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?", url.rstrip("/")
    if not re.fullmatch(
        rf"oci://{host}(/[a-z0-9][a-z0-9._-]*)+|https?://{host}(/[\w.~%+/-]*)?", url, re.ASCII
    ):
        raise ValueError(
            f"'{url}' is not a folder, an https:// URL, or oci://REGISTRY/REPOSITORY. "
            "Write a repository in lower case, and with no tag."
        )
    return url


def _trusted(text: str, info: ValidationInfo) -> str:
    return text if text == TRUST_ANY else str(_absolute(text, info))


def is_free_in_container(path: PurePath) -> bool:
    return str(path) not in _RESERVED_FOLDERS and not any(map(path.is_relative_to, _RESERVED_TREES))


def _container_path(text: str) -> str:
    path = PurePosixPath("/", os.path.normpath(text).lstrip("/"))
    if not text.startswith("/"):
        raise ValueError(f"'{text}' must be an absolute path.")
    if not is_free_in_container(path):
        raise ValueError(f"The container needs {path} for itself. Choose another path.")
    return str(path)


def seconds_in(value: Any) -> float:
    text = re.sub(r"\s", "", str(value).lower())
    number = r"\d+(?:\.\d+)?"
    seconds = 0.0
    if re.fullmatch(number, text):
        seconds = float(text)
    elif re.fullmatch(rf"(?:{number}(?:d|h|min|m|s))+", text):
        seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(rf"({number})([dhms])", text))
    elif clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if not 0 < seconds < math.inf:
        raise ValueError(f"'{value}' is not a duration. Write it as 90, 45m, 1h30m, 30d or 01:30:00.")
    return seconds


def _usual_architecture(name: Any) -> Any:
    return choices.ARCHITECTURE_ALIASES.get(name.lower(), name.lower()) if isinstance(name, str) else name


def _as_text(value: Any) -> Any:
    """`gpus = 0` and `gpus = [0, 1]` in a file mean what `--gpus 0,1` does."""
    parts = value if isinstance(value, list | tuple) else [value]
    return ",".join(str(part).replace(" ", "") for part in parts)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('Write the command as a list of words, such as ["update-cache", "/apps"].')
    return value


def _split(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _eb_args(words: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    folder = (info.context or {}).get("folder")
    return anchored(words, folder) if folder else words


class UserMount(BaseModel, frozen=True):
    """A `--mount SRC[:DST][:rw]`."""

    source: Path
    target: str
    writable: bool

    def __str__(self) -> str:
        return f"{self.source}:{self.target}" + (":rw" if self.writable else "")


def _mount(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        return value
    places = re.sub(r":r[ow]$", "", str(value))
    source, separator, target = places.rpartition(":")
    if not separator or os.path.exists(_absolute(places, info)):
        source, target = places, str(_absolute(places, info))
    if not source:
        raise ValueError(f"'{value}' names no source. Write SRC[:DST][:rw].")
    writable = str(value).endswith(":rw")
    return UserMount(source=_absolute(source, info), target=_container_path(target), writable=writable)


HostPath = Annotated[Path, AfterValidator(_absolute)]
PathText = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
NameOrPath = Annotated[str, AfterValidator(_name_or_path)]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*(=[^\0]*)?", "NAME or NAME=VALUE")]
PackageName = Annotated[str, matching(r"\w[\w.+:=~-]*", "a package name. Give one name at a time")]
Architecture = Annotated[
    str, BeforeValidator(_usual_architecture), _one_of("architecture", choices.ARCHITECTURES)
]
Mirror = Annotated[str, matching(r"([a-z-]+=)?https?://[\w.:/~%+-]+", "[ARCHIVE=]URL, with no password")]
Gpus = Annotated[
    str,
    BeforeValidator(_as_text),
    matching(
        r"auto|none|all|(\d+|(GPU|MIG)-[\w-]+)(,(\d+|(GPU|MIG)-[\w-]+))*",
        "auto, none, all, or ids such as 0,1",
    ),
]
CpuTarget = Annotated[str, matching(r"[\w .,:;=+/-]+", "a CPU name or compiler flags")]
ModulePath = Annotated[str, matching(r"(?!/|(.*/)?\.\.(/|$))[^:\0]+", "a folder within the stack")]
GitHubName = Annotated[str, matching(r"[\w-]+", "a name on GitHub")]
WebAddress = Annotated[
    str, AfterValidator(lambda url: url.rstrip("/")), matching(r"https?://[\w.:/~-]+", "a web address")
]
EasyconfigName = Annotated[str, AfterValidator(lambda name: name.removesuffix(".eb") + ".eb")]
Repeatable = BeforeValidator(_as_list)


class HostOptions(Model):
    """Where this host keeps things, and how it reaches the outside."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cache_dir: HostPath | None = None
    proxy: Annotated[str, matching(r"https?://\S+", "an address such as http://proxy:3128")] | None = None
    ca_certificate: HostPath | None = None


class EngineOptions(HostOptions):
    engine: Annotated[str, _one_of("engine", choices.ENGINES)] = "auto"
    apptainer_format: Annotated[str, _one_of("format", choices.APPTAINER_FORMATS)] = "auto"
    network: Annotated[str, _one_of("network", choices.NETWORKS)] = "default"


class ImageOptions(EngineOptions):
    os: str | None = None
    arch: Architecture | None = None
    base_image: NameOrPath | None = None
    bootstrap: bool = False
    image: NameOrPath | None = None
    recipe: HostPath | None = None
    mirror: Annotated[tuple[Mirror, ...], Repeatable] = ()
    packages: Annotated[tuple[PackageName, ...], Repeatable] = ()
    settings_file: Path | None = Field(default=None, exclude=True)  # a matrix file may add systems


class TargetOptions(ImageOptions):
    """What the builds run on, within the image."""

    python: Annotated[str, matching(r"[23](\.\d+)?", "a version such as 2.7 or 3.6")] | None = None
    optarch: CpuTarget | None = None
    compile_for: CpuTarget | None = None
    gpus: Gpus | None = None  # None is auto

    @property
    def demanded_gpus(self) -> str | None:
        """Those that a run cannot do without, and that its jobs ask for."""
        return None if self.gpus in ("auto", "none") else self.gpus


class GitOptions(HostOptions):
    """Where EasyBuild and pull requests come from."""

    easybuild: NameOrPath = choices.DEFAULT_EASYBUILD
    github_user: GitHubName | None = None
    github_url: WebAddress = choices.GITHUB
    github_api_url: WebAddress | None = None
    github_account: GitHubName = choices.GITHUB_ACCOUNT
    git_mirror: NameOrPath | None = None
    fetched_since: float | None = Field(default=None, exclude=True)  # what came since is not fetched again
    # Each as its repository, its name and its commit at that time. Another command may have fetched since.
    fetched_refs: tuple[tuple[str, str, str | None], ...] = Field(default=(), exclude=True)


class RemoteOptions(HostOptions):
    no_cache: bool = False
    remote_cache: Annotated[tuple[Annotated[PathText, AfterValidator(_remote_cache)], ...], Repeatable] = ()
    trust: Annotated[tuple[Annotated[PathText, AfterValidator(_trusted)], ...], Repeatable] = ()
    push: bool = False
    sign_key: HostPath | None = None
    push_licensed: Annotated[tuple[str, ...], Repeatable] = ()
    own_image: bool = False

    def without_remote_caches(self) -> Self:
        """For the options of a stored run, which may be a stranger's."""
        return self.replace(remote_cache=(), trust=(), push=False, sign_key=None)


class InputOptions(HostOptions):
    """The files of this host that builds see, and where."""

    sources: Annotated[tuple[HostPath, ...], Repeatable] = ()
    robot_path: Annotated[tuple[HostPath, ...], Repeatable] = ()
    easystack_entry: Annotated[tuple[EasyconfigName, ...], Repeatable] = ()
    stack: Annotated[tuple[HostPath, ...], Repeatable] = ()
    stack_module_path: Annotated[tuple[ModulePath, ...], Repeatable] = ("modules/all",)
    stack_naming_scheme: Annotated[str, matching(r"\w+", "the name of a naming scheme")] | None = None
    stack_module_syntax: Annotated[str, _one_of("syntax", choices.MODULE_SYNTAXES)] | None = None
    stack_hidden: Annotated[tuple[Annotated[str, matching(r"[\w+.,-]+", "a name")], ...], Repeatable] = ()
    mount: Annotated[tuple[Annotated[UserMount, BeforeValidator(_mount)], ...], Repeatable] = ()
    prefix: Annotated[
        str, AfterValidator(_container_path), matching(r"[\w./+@-]+", "a path of letters, digits and ./+@-_")
    ] = choices.DEFAULT_PREFIX


class ReachOptions(HostOptions):
    """What the builds get of the network and of the caller's variables."""

    offline: bool = False
    env: Annotated[tuple[Variable, ...], Repeatable] = ()
    requested_env: Annotated[tuple[Variable, ...], Repeatable] = ()
    not_secret: Annotated[
        tuple[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")], ...], Repeatable
    ] = ()


class RunOptions(HostOptions):
    """Where a run takes place, and which shortcuts it may take."""

    jobs: Annotated[int, Field(ge=1, le=1024)] | None = None
    executor: Annotated[str, _one_of("executor", choices.EXECUTORS)] = "local"
    slurm_env: bool = False
    timeout: Annotated[float, BeforeValidator(seconds_in)] | None = None
    out: HostPath | None = None
    work_dir: HostPath | None = None
    reuse: bool = False
    keep_deps: bool = False
    ccache: bool = False
    baseline: bool = False
    check: bool = False
    is_varied: bool = Field(default=False, exclude=True)  # this is the second build of --check


class SiteOptions(HostOptions):
    # A run never uses it, so it is not stored with one.
    after_install: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(default=(), exclude=True)
    # A request has these at the start of its own.
    eb_args: Annotated[tuple[str, ...], BeforeValidator(_split), AfterValidator(_eb_args)] = Field(
        default=(), exclude=True
    )


class Options(RunOptions, SiteOptions, RemoteOptions, ReachOptions, InputOptions, GitOptions, TargetOptions):
    """A field's name is its key in ebrig.toml, its flag with dashes, and its variable after EBRIG_."""


# Any other excluded field is no setting. A matrix, or the command that submits a run, gives it to its jobs.
SETTINGS_OF_A_RUN = tuple(name for name, field in Options.model_fields.items() if not field.exclude)
SETTING_NAMES = (*SETTINGS_OF_A_RUN, "after_install", "eb_args")


class TheirBuilds(Model, frozen=True):
    """What is needed to ask a cache for the very entries and image of someone else's run."""

    optarch: str | None
    microarch: str
    image_id: str | None


class BuildRequest(Model, frozen=True):
    easyconfigs: tuple[str, ...]
    eb_args: tuple[str, ...] = ()
    options: Options = Options()
    last_resort: tuple[Path, ...] = Field(default=(), exclude=True)  # searched for what no other folder has
    current_folder: Path | None = Field(default=None, exclude=True)  # for names, in place of the real one
    theirs: TheirBuilds | None = Field(default=None, exclude=True)
    resume: Path | None = None  # an earlier run directory
    parts: tuple[str, ...] = Field(default=(), exclude=True)  # the only builds of the graph to make, by name
    passed_keys: tuple[str, ...] = Field(default=(), exclude=True)  # of requested builds not to repeat
    afresh: tuple[str, ...] = Field(default=(), exclude=True)  # the keys of entries to build again
    earlier_image: ImageInfo | None = Field(default=None, exclude=True)  # used if the engine still has it
    pins: Pins = Field(default=Pins(), exclude=True)

    def with_eb_args_of_settings(self) -> Self:
        return self.replace(eb_args=(*self.options.eb_args, *self.eb_args))

    @property
    def names_something(self) -> bool:
        naming = ("--from-pr", "--from-commit", "--easystack")
        return bool(self.easyconfigs) or any(word.startswith(naming) for word in self.eb_args)

    def with_options(self, **changes: object) -> Self:
        return self.replace(options=self.options.replace(**changes))

    def to_arguments(self) -> list[str]:
        """The command that makes this request again, into a new run directory."""
        arguments = [
            "ebrig",
            "build",
            *self.easyconfigs,
            *(["--resume", str(self.resume)] if self.resume else []),
        ]
        for name in SETTINGS_OF_A_RUN:
            value, field = getattr(self.options, name), Options.model_fields[name]
            # Another release of ebrig may have another default EasyBuild.
            if name == "out" or (value == field.default and name != "easybuild"):
                continue
            flag = "--" + name.replace("_", "-")
            if value is True:
                arguments.append(flag)
                continue
            for item in value if isinstance(value, tuple) else [value]:
                text = f"{item:.10g}" if isinstance(item, float) else str(item)
                arguments += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
        return [*arguments, "--", *self.eb_args] if self.eb_args else arguments
