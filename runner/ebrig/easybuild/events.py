"""Decoding the agent's events into what happened in one container."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel, Field, TypeAdapter

from ebrig.core.model import Model
from ebrig.core.plan import NamedFile, ResolvedNode
from ebrig.core.report import CompilerCacheUse, FailedCommand, FileHash, Step
from ebrig.core.secrets import secrets_in, secrets_in_headers


class ModulesTool(BaseModel):
    name: str
    version: str
    variable: str
    path: str


class ImageFacts(BaseModel):
    os_name: str | None
    os_version: str | None
    arch: str
    glibc: str | None
    python: str
    python_path: str
    gcc: str | None
    locale: str
    modules_tool: ModulesTool | None
    packages: dict[str, str]
    config_guess_sha256: str | None = None


class Configuration(BaseModel):
    framework_version: str
    easyblocks_version: str
    configuration: list[str]
    environment: dict[str, str]
    cpu_model: str
    cores: int


class Failure(Model):
    step: str | None = None
    error: str
    extension: str | None = None
    command: FailedCommand | None = None


class Extension(BaseModel):
    name: str
    number: int
    of: int


class Installed(BaseModel):
    success: bool
    error: str | None = None
    reductions: list[str] = []


class Ended(BaseModel):
    exit_code: int
    error: str | None
    cpu_seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    largest_process_mib: int | None = Field(default=None, ge=0)


class Fetched(BaseModel):
    sources: list[FileHash] = []
    patches: list[FileHash] = []


class SeenGpu(BaseModel):
    model: str
    driver: str
    compute_capability: str | None


_GPUS = TypeAdapter(list[SeenGpu])
_TEXT = TypeAdapter(str)
_NUMBER = TypeAdapter(int)


@dataclass
class AgentEvents:
    started: bool = False
    image: ImageFacts | None = None
    configured: Configuration | None = None
    secrets: list[str] = field(default_factory=list)  # in EasyBuild's configuration
    unfit: str | None = None  # why EasyBuild cannot work in this image
    gpus: list[SeenGpu] | None = None  # the latest look
    compiler_flags: str | None = None
    nodes: list[ResolvedNode] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)  # easyconfigs
    asked_for: list[NamedFile] = field(default_factory=list)  # files that its action does not list
    groups: list[str] = field(default_factory=list)  # that it looked up by name
    reachable: list[str] = field(default_factory=list)
    sanity_commands: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    current_step: str | None = None
    current_step_since: float = 0
    extension: Extension | None = None
    running_command: FailedCommand | None = None
    has_output: bool = False  # from the running command
    cores: int | None = None
    lacks_config_guess: bool = False
    fetched: Fetched = field(default_factory=Fetched)
    failure: Failure | None = None
    ignored_tests: Failure | None = None
    stopped_after: str | None = None
    resumed_from: str | None = None
    cannot_resume: str | None = None  # why not
    ccache: CompilerCacheUse | None = None
    installed: Installed | None = None
    ended: Ended | None = None
    garbled: str | None = None  # why a line made no sense; the record is then no proof of success

    @classmethod
    def of(cls, lines: Iterable[bytes]) -> Self:
        events = cls()
        for line in lines:
            events.add(line)
        return events

    def add(self, line: bytes) -> None:
        try:
            event = json.loads(line)
            self._apply(event.pop("event"), event)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            self.garbled = self.garbled or f"The container's events cannot be read: {error}"[:1000]

    @property
    def ended_well(self) -> bool:
        return self.ended is not None and self.ended.exit_code == 0 and not self.garbled

    def where_it_stands(self, error: str) -> Failure:
        """For a build that was cut short, and so could not say."""
        extension = self.extension and self.extension.name
        return Failure(step=self.current_step, error=error, extension=extension, command=self.running_command)

    def _apply(self, kind: str, event: dict[str, Any]) -> None:
        match kind:
            case "started":
                self.started = True
            case "image":
                self.image = ImageFacts.model_validate(event)
            case "config_guess" if self.image:
                self.image = ImageFacts(**dict(self.image) | {"config_guess_sha256": event["sha256"]})
            case "no_config_guess":
                self.lacks_config_guess = True
            case "configured":
                self.configured = Configuration.model_validate(event)
            case "credentials":
                self.secrets += secrets_in(" ".join(event["addresses"]))
                self.secrets += secrets_in_headers("\n".join(event["headers"]))
            case "unfit":
                self.unfit = _TEXT.validate_python(event["error"])
            case "gpus":
                self.gpus = _GPUS.validate_python(event["gpus"])
            case "compiler_flags":
                self.compiler_flags = _TEXT.validate_python(event["flags"])
            case "node":
                self.nodes.append(ResolvedNode.model_validate(event["node"]))
            case "looked_up":
                self.looked_up.append(_TEXT.validate_python(event["path"]))
            case "asks_for":
                self.asked_for.append(NamedFile(**event, is_patch=False, is_certain=False, is_guess=True))
            case "group":
                self.groups.append(_TEXT.validate_python(event["name"]))
            case "reachable":
                self.reachable.append(_TEXT.validate_python(event["url"]))
            case "sanity_command":
                self.sanity_commands.append(_TEXT.validate_python(event["text"]))
            case "step_started":
                self.current_step = _TEXT.validate_python(event["step"])
                self.current_step_since = time.monotonic()
            case "step_ended":
                self._end_step(event)
            case "command":
                self.running_command = event["running"] and FailedCommand.model_validate(event["running"])
                self.has_output = False
            case "output":
                self.has_output = True
            case "extension":
                self.extension = Extension.model_validate(event)
            case "cores":
                self.cores = max(self.cores or 0, _NUMBER.validate_python(event["count"]))
            case "fetched":
                self.fetched = Fetched.model_validate(event)
            case "tests_ignored":
                self.ignored_tests = Failure.model_validate(event | {"step": self.current_step})
            case "resumed":
                self.resumed_from = _TEXT.validate_python(event["step"])
            case "cannot_resume":
                self.cannot_resume = _TEXT.validate_python(event["reason"])
            case "ccache":
                self.ccache = CompilerCacheUse(hits=event["hits"], misses=event["misses"])
            case "installed":
                self.installed = Installed.model_validate(event)
            case "ended":
                self.ended = Ended.model_validate(event)

    def _end_step(self, event: dict[str, Any]) -> None:
        step = Step(name=event["step"], seconds=round(event["seconds"], 3))
        self.steps.append(step)
        self.current_step = self.running_command = self.extension = None
        if event.get("stopped"):
            self.stopped_after = step.name
        elif "error" in event:
            self.failure = Failure.model_validate(event)
