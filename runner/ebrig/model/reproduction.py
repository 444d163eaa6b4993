"""What `reproduce` says, before and after its build."""

from typing import Literal

from pydantic import BaseModel

from ebrig.model.report import Finding, Report

Match = Literal["same", "close", "different", "unknown"]
Verdict = Literal[
    "same-failure", "different-failure", "failed", "not-reproduced", "inconclusive", "both-pass"
]


class Aspect(BaseModel):
    aspect: str
    theirs: str | None
    ours: str | None
    match: Match
    note: str = ""


class Chosen(BaseModel):
    os: str | None
    arch: str
    easybuild: str
    optarch: str | None
    easyblock_prs: list[int]
    pull_requests: list[int]
    easyconfigs: list[str]
    python: str | None
    gpus: str | None
    compile_only: bool
    eb_args: list[str]


class Reproduction(BaseModel):
    request: Chosen
    fidelity: list[Aspect]
    verdict: Verdict | None = None
    reason: str | None = None
    picked: int  # which of the reports, counted from 1
    known: list[Finding]  # before any build
    left_out: list[str]
    command: str
    theirs: Report
    report: Report | None = None
