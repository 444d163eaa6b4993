"""Settings from flags, variables and files, in that order."""

from ebrig.core.settings.layers import Settings, cache_directory, load_options, load_settings, proxies

__all__ = ["Settings", "cache_directory", "load_options", "load_settings", "proxies"]
