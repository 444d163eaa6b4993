"""The operating systems that ebrig can build an image of."""

from ebrig.images.catalog.entry import OperatingSystem
from ebrig.images.catalog.systems import Catalogue, archives

__all__ = ["Catalogue", "OperatingSystem", "archives"]
