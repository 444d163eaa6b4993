"""Runs inside the container, on Python 2.7 or 3.6+ with the standard library and EasyBuild alone."""
