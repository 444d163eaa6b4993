"""The operating systems that ebrig can build an image of."""

from ebrig.catalog.entry import OperatingSystem
from ebrig.catalog.systems import Catalogue, archives

__all__ = ["Catalogue", "OperatingSystem", "archives"]
