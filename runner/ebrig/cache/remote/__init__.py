"""Caches on other machines: a registry, a folder, or that folder on a web server."""
