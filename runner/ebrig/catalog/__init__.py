"""The operating systems that ebrig can build an image of."""

from ebrig.catalog.systems import Catalogue, OperatingSystem

__all__ = ["Catalogue", "OperatingSystem"]
