"""Naming the cause of a failure from its output. The rules are data, in rules.toml."""

from ebrig.reports.diagnosis.causes import Diagnosis, diagnose, is_consequence
from ebrig.reports.diagnosis.reader import MOST_FAILURES
from ebrig.reports.diagnosis.scanner import blocks_of, blocks_of_log

__all__ = ["MOST_FAILURES", "Diagnosis", "blocks_of", "blocks_of_log", "diagnose", "is_consequence"]
