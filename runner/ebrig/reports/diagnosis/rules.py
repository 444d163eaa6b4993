"""The contents of rules.toml."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel


class Kind(BaseModel, extra="forbid"):
    summary: str
    advice: str
    assumed_in: list[str] = []
    is_of_the_host: bool = False


class Rule(BaseModel, extra="forbid"):
    kind: str = ""
    role: Literal["cause", "weak sign", "consequence"] = "cause"
    patterns: list[str]
    steps: list[str] = []
    lines_after: int = 0
    looks_back: bool = False
    looks_ahead: bool = False
    names_checks: bool = False
    summary: str = ""
    advice: str = ""


class Rules(BaseModel, extra="forbid"):
    harmless: list[str]
    routine: list[str]
    alarming: list[str]
    marks: dict[str, list[str]]
    step_names: dict[str, str]
    rules: list[Rule]
    kinds: dict[str, Kind]


@cache
def rules() -> Rules:
    return Rules.model_validate(tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")))
