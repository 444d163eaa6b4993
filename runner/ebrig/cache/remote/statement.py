"""What a remote cache says about one archive. The signature covers all of it."""

from typing import Annotated, Literal

from pydantic import Field

from ebrig.core.model import Model
from ebrig.core.plan import Sha256

REFERENCE = r"^localhost/ebrig/[\w.-]+:[0-9a-f]{12}$"


class ImageDescription(Model, frozen=True):
    name: str  # the same for all images of one recipe and base
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]  # of this very image
    reference: Annotated[str, Field(pattern=REFERENCE)]
    labels: dict[str, str]


class Statement(Model, frozen=True):
    format_version: Literal[1] = 1
    name: str  # a cache key, or the name of an image
    sha256: Sha256  # of the archive
    bytes: int = Field(ge=0)
    pieces: list[Sha256] = []  # if the archive is stored as several, which are joined in this order
    pushed_at: float = 0  # in seconds since 1970
    cpu_features: list[str] = []  # of the host that built the entry
    image: ImageDescription | None = None
    packages: dict[str, str] = {}  # of an image, so that keys and locks can be checked without pulling it


class SignedStatement(Model, frozen=True):
    statement: str  # as JSON text, so that the signed bytes are the stored ones
    public_key: str | None = None
    signature: str | None = None
