"""Naming the cause of a failure from its output. The rules are data, in rules.toml."""

from ebrig.diagnosis.reader import Diagnosis, diagnose
from ebrig.diagnosis.scanner import blocks_of, blocks_of_log

__all__ = ["Diagnosis", "blocks_of", "blocks_of_log", "diagnose"]
