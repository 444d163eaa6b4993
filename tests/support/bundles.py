"""Bundles without an engine: a run directory laid out by hand, and ways to look into and damage a bundle."""

import gzip
import hashlib
import io
import json
import os
import re
import shlex
import subprocess
import tarfile
from pathlib import Path

import zstandard

from ebrig.core.host import machine
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.report import Build, EasyBuildInfo, Report, System
from ebrig.core.request import BuildRequest, Options

FIRST_FORMAT = Path(__file__).parents[1] / "fixtures/bundle-1.tar.gz"
LMOD = Path("/usr/share/lmod/lmod/libexec/lmod")


class LaidOutRun:
    """As `ebrig build --no-cache` leaves one."""

    def __init__(self, folder, prefix):
        self.folder, self.prefix = Path(folder), str(prefix)
        self.nodes, self.builds = [], []

    def add(self, name, version="1.0", files=None, needs=(), requested=True, footer="", **more):
        """Returns the installation's folder."""
        module, tree = f"{name}/{version}", self.folder / "trees" / f"{name}-{version}"
        lines = [f'local root = "{self.prefix}/software/{module}"', *(f'depends_on("{n}")' for n in needs)]
        lines += [
            'prepend_path("PATH", pathJoin(root, "bin"))',
            'prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib"))',
        ]
        write(tree / f"modules/all/{module}.lua", "\n".join([*lines, footer]))
        for path, content in {"done": module, **(files or {})}.items():
            write(tree / "software" / module / path, content)
        names = {"easyconfig": f"{name}-{version}.eb", "requested": requested, "module": module}
        places = {
            "module_file": f"modules/all/{module}",
            "install_dir": f"software/{module}",
            "name": tree.name,
        }
        self.nodes.append(
            KeyedNode(id=module, path="", software=name, dependencies=list(needs), **names, **places, **more)
        )
        self.builds.append(Build(status="built", **names))
        return tree / "software" / module

    def save(self, status="success", optarch="GENERIC", microarch=None, reductions=()):
        system = System(arch=machine.architecture(), microarch=microarch)
        easybuild = EasyBuildInfo(version="5.4.1", optarch=optarch)
        count = len(self.builds)
        records = {
            "report": Report(
                status=status,
                succeeded=count,
                total=count,
                builds=self.builds,
                reductions=list(reductions),
                system=system,
                easybuild=easybuild,
            ),
            "plan": KeyedPlan(nodes=self.nodes),
            "request": BuildRequest(easyconfigs=(), options=Options(prefix=self.prefix)),
        }
        for name, record in records.items():
            write(self.folder / f"{name}.json", record.model_dump_json())
        return self.folder


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o755 if path.parent.name == "bin" else 0o644)


def members_of(bundle):
    """By name, each header with its content, as Python's own tarfile reads them."""
    data = Path(bundle).read_bytes()
    plain = (
        gzip.decompress(data)
        if data[:1] == b"\x1f"
        else zstandard.ZstdDecompressor().stream_reader(data).read()
    )
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        return {
            each.name: (each, archive.extractfile(each).read() if each.isfile() else b"") for each in archive
        }


def manifest_of(bundle):
    return json.loads(members_of(bundle)["manifest.json"][1])


def member(name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(header, field, value)
    return header, content


def repack(path, members, form=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w:gz", format=form) as archive:
        for header, content in members:
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def forge(bundle, path, *added, change=lambda manifest: None):
    """With more members, and a manifest and checksums that vouch for them."""
    members, manifest = members_of(bundle), manifest_of(bundle)
    for header, content in added:
        if header.issym():
            manifest["links"][header.name] = header.linkname
        elif header.isdir():
            manifest["folders"].append(header.name)
        else:
            facts = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
            manifest["files"][header.name] = facts | {"executable": bool(header.mode & 0o100)}
    change(manifest)
    sums = "".join(f"{facts['sha256']}  {name}\n" for name, facts in manifest["files"].items())
    members["manifest.json"] = member("manifest.json", json.dumps(manifest).encode())
    members["SHA256SUMS"] = member("SHA256SUMS", sums.encode())
    return repack(path, [*members.values(), *added])


def run_with_lmod(prefix, module, command, *other_prefixes):
    paths = ":".join(f"{each}/modules/all" for each in (prefix, *other_prefixes))
    script = f'eval "$({LMOD} bash load {shlex.quote(module)})" && {command}'
    variables = {
        "PATH": "/usr/bin:/bin",
        "MODULEPATH": paths,
        "HOME": "/nonexistent",
        "LMOD_IGNORE_CACHE": "1",
    }
    result = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def state_of(prefix, with_hidden=False):
    """Each path with its mode and content. What ebrig keeps for a rollback counts only `with_hidden`."""
    state = {}
    for path in prefix.rglob("*"):
        name = str(path.relative_to(prefix))
        if with_hidden or not re.search(r"\.ebrig-|\.ebrig\.(change|lock)", name):
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            is_record = re.fullmatch(r"\.ebrig\..*\.json", path.name)  # it says when it was written
            state[name] = path.lstat().st_mode, json.loads(content)["files"] if is_record else content
    return state
