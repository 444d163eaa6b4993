"""Settings from flags, variables and files, in that order."""

from ebrig.config.settings import Settings, cache_directory, load_settings, proxies

__all__ = ["Settings", "cache_directory", "load_settings", "proxies"]
