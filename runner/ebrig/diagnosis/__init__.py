"""Naming the cause of a failure from its output. The rules are data, in rules.toml."""

from ebrig.diagnosis.reader import Diagnosis, diagnose, lines_of

__all__ = ["Diagnosis", "diagnose", "lines_of"]
