"""Whether the kernel can run programs of another architecture. ebrig looks, and never changes it."""

import re
from pathlib import Path

from ebrig.core.choices import OCI_ARCHITECTURES
from ebrig.core.errors import HostError
from ebrig.core.host import machine

HANDLERS = Path("/proc/sys/fs/binfmt_misc")
# The start of a little-endian 64-bit ELF header, up to its machine field.
_MAGIC = {"x86_64": "3e00", "aarch64": "b700", "ppc64le": "15"}
_ELF = r"^magic 7f454c460201.{24}"


def check(arch: str) -> None:
    """Raises, with the command that mends it, if containers of this architecture cannot run."""
    if arch == machine.architecture():
        return
    handlers = _enabled_handlers(arch)
    if any(re.search(r"^flags: \w*F", handler, re.MULTILINE) for handler in handlers):
        return
    fault = (
        "its qemu handler lacks the F flag that containers need"
        if handlers
        else "no qemu handler is registered"
    )
    raise HostError(
        f"This host cannot run {arch}: {fault}.", f"Run: {command_to_enable(arch)}", kind="emulation"
    )


def command_to_enable(arch: str) -> str:
    description = Path(f"/usr/lib/binfmt.d/qemu-{arch}.conf")
    steps = []
    if not description.exists():
        if not Path("/etc/debian_version").exists():
            installer = "sudo podman run --rm --privileged docker.io/tonistiigi/binfmt"
            return f"{installer} --install {OCI_ARCHITECTURES[arch]}"
        steps.append("sudo apt-get install qemu-user-static")
    if not (HANDLERS / "register").exists():
        steps.append(f"sudo mount -t binfmt_misc binfmt_misc {HANDLERS}")
    if (HANDLERS / f"qemu-{arch}").exists():
        steps.append(f"echo -1 | sudo tee {HANDLERS}/qemu-{arch}")
    return "; ".join([*steps, f"sudo tee {HANDLERS}/register < {description}"])


def _enabled_handlers(arch: str) -> list[str]:
    status = HANDLERS / "status"
    if not status.exists() or status.read_text().strip() != "enabled":
        return []
    texts = (path.read_text() for path in HANDLERS.iterdir() if path.name != "register")
    return [t for t in texts if t.startswith("enabled") and re.search(_ELF + _MAGIC[arch], t, re.MULTILINE)]
