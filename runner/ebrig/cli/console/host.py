"""What `os`, `doctor` and `image list` print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ebrig.cli.console.results import show_table
from ebrig.core.text import printable

if TYPE_CHECKING:
    from ebrig.engines.doctor import Check


def show_systems(systems: Sequence[Mapping[str, Any]]) -> None:
    def row(system: Mapping[str, Any]) -> dict[str, str]:
        only_4 = ", ".join(arch for arch in system["easybuild_4_only_on"] if arch in system["architectures"])
        return {
            "os": system["id"],
            "glibc": system["glibc"],
            "architectures": " ".join(system["architectures"]),
            "really built": " ".join(system["built_on"]) or "not yet",
            "note": system["note"] or (only_4 and f"only EasyBuild 4 on {only_4}"),
        }

    show_table(list(map(row, systems)))


def show_images(images: Sequence[Mapping[str, Any]]) -> None:
    columns = ("reference", "os", "arch", "created", "base")
    show_table(
        [{c: image[c] for c in columns} | {"size": f"{image['bytes'] / 1e6:.0f} MB"} for image in images]
    )
    if not images:
        print("ebrig has not built an image with this engine.")


def show_checks(checks: Sequence["Check"]) -> None:
    width = max(len(check.name) for check in checks)
    for check in checks:
        print(printable(f"{check.name:{width}}  {check.status:7}  {check.detail}"))
        for line in check.remedy.splitlines():
            print(printable(f"{'':{width + 11}}{line}"))
