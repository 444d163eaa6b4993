"""Writing a bill of materials with CycloneDX's library."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cyclonedx.model import ExternalReference, ExternalReferenceType, HashAlgorithm, HashType, Property, XsUri
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.tool import ToolRepository
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.schema.schema import SchemaVersion1Dot6
from packageurl import PackageURL

from ebrig.bundle.modulefiles import Facts
from ebrig.core.report import FileHash
from ebrig.core.resources import VERSION
from ebrig.site.origins import Origins


@dataclass
class Item:
    module: str
    facts: Facts = field(default_factory=Facts)
    installation: Path | None = None
    files: Sequence[FileHash] = ()  # the sources and patches, as its build found them
    dependencies: Sequence[str] = ()
    notes: dict[str, str | None] = field(default_factory=dict)


def document(title: str, items: Iterable[Item]) -> str:
    """Each part is written alone: the library's time for a whole document grows with its square."""
    tool = Component(name="ebrig", version=VERSION, type=ComponentType.APPLICATION, bom_ref="tool:ebrig")
    whole = Component(name=title, type=ComponentType.PLATFORM, bom_ref=f"stack:{title}")
    bom = Bom(metadata=BomMetaData(tools=ToolRepository(components=[tool]), component=whole))
    envelope = json.loads(JsonV1Dot6(bom).output_as_string())
    components, dependencies, modules = list[str](), [], []
    for item in items:
        modules.append(item.module)
        software, *extensions = _components(item)
        components += map(_text, [software, *extensions])
        held = [str(each.bom_ref) for each in extensions]
        dependencies.append(_dependency(item.module, [*item.dependencies, *held]))
    dependencies.append(_dependency(str(whole.bom_ref), modules))
    head = json.dumps({name: envelope[name] for name in envelope if name != "dependencies"}, indent=1)
    lists = {"components": ",\n  ".join(components), "dependencies": ",\n  ".join(dependencies)}
    return head[:-2] + "".join(f',\n "{name}": [\n  {rows}\n ]' for name, rows in lists.items()) + "\n}\n"


def _components(item: Item) -> Iterator[Component]:
    """The software, and then its extensions."""
    origins, (folder, last) = Origins(item.installation), posixpath.split(item.module)
    name = origins.parameter("name") or posixpath.basename(folder) or last
    version = item.facts.version or (last.removeprefix(".") if folder else None)
    checksums = origins.checksums({extension for extension, _ in item.facts.extensions})
    index, account = origins.index(), origins.github_account()
    purl = _purl(index, name, version) or _purl("github" if account else None, name, version, account)
    yield Component(
        name=name,
        version=version,
        type=ComponentType.APPLICATION,
        bom_ref=item.module,
        purl=purl,
        external_references=_files(checksums.get(None, {}) | {each.sha256: each.name for each in item.files}),
        properties=[Property(name=f"ebrig:{key}", value=value) for key, value in item.notes.items() if value],
    )
    index = origins.index_of_extensions() if item.facts.extensions else None
    for name, version in item.facts.extensions:
        yield Component(
            name=name,
            version=version,
            bom_ref=f"{item.module}#{name}-{version or ''}".rstrip("-"),
            purl=_purl(index, name, version),
            external_references=_files(checksums.get(name, {})),
        )


def _purl(
    kind: str | None, name: str, version: str | None, namespace: str | None = None
) -> PackageURL | None:
    return PackageURL(kind, namespace, name, version) if kind and version else None


def _files(checksums: Mapping[str, str | None]) -> list[ExternalReference]:
    return [
        ExternalReference(
            type=ExternalReferenceType.SOURCE_DISTRIBUTION,
            url=XsUri(quote(name, errors="replace") if name else f"urn:sha256:{sha256}"),
            hashes=[HashType(alg=HashAlgorithm.SHA_256, content=sha256)],
        )
        for sha256, name in checksums.items()
        if re.fullmatch("[0-9a-f]{64}", sha256)
    ]


def _dependency(name: str, on: Iterable[str]) -> str:
    """It is only a list of names, for which the library would take a quarter of the time."""
    names = sorted(set(on))
    return json.dumps({"ref": name} | ({"dependsOn": names} if names else {}))


def _text(part: Any) -> str:
    return str(part.as_json(view_=SchemaVersion1Dot6))
