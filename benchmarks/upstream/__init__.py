"""Upstream's own easyconfigs, built with eb and with ebrig. scripts/upstream runs it."""
