"""What the host's own apt is configured to use."""

import shutil

from ebrig.core.host.machine import os_release
from ebrig.core.process import capture


def mirror(distribution: str) -> str | None:
    """The host's main archive, if the host runs this distribution."""
    release = os_release()
    if release.get("ID") != distribution or not shutil.which("apt-get"):
        return None
    wanted = [f"Release: {release.get('VERSION_CODENAME')}", "Component: main", "Identifier: Packages"]
    listing = capture(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", *wanted])
    addresses = [line for line in listing.stdout.split() if line.startswith(("http://", "https://"))]
    # Vendors' repositories use the same suite names; the distribution's is named after it.
    addresses.sort(key=lambda address: not address.rstrip("/").endswith((f"/{distribution}", "-ports")))
    return addresses[0].rstrip("/") if addresses else None
