"""What the user should know before passing a bundle on, or relying on one."""

import re
from collections.abc import Iterator, Sequence

from ebrig.bundle.manifest import Manifest
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Finding

_SIGNS = {
    "eula": "its easyblock asks for a licence agreement",
    "accept_eula": "it accepts a licence agreement",
    "download_instructions": "its sources must be fetched by hand",
    "group": "it is meant for one group of users",
    "key": "it takes a licence key",
    "license_file": "it takes a licence file",
    "license_server": "it takes a licence server",
    "software_license": "its licence is marked as restrictive or unknown",
}
# Well-known software under its vendor's terms, whose easyconfigs do not always show it.
_PROPRIETARY = re.compile(
    r"ABAQUS|Amber|ANSYS|AOCC|COMSOL|CPLEX|CUDA(core|compat)?|cuDNN|cuSPARSELt|cuTENSOR|FLUENT|Gaussian|Gurobi"
    r"|icc|ifort|imkl|impi|intel-compilers|Maple|Mathematica|MATLAB|Molpro|NAMD|NVHPC|nvidia-compilers|ORCA|PGI"
    r"|STAR-CCM\+|Stata|TensorRT|TotalView|TURBOMOLE|VASP|VMD"
)


def on_licences(nodes: Sequence[PlannedNode]) -> Iterator[Finding]:
    for node in nodes:
        reasons = [_SIGNS[sign] for sign in node.licence_signs if sign in _SIGNS]
        reasons += [_SIGNS["download_instructions"] for file in node.files if file.instructions]
        reasons += ["it is known to have a proprietary licence"] * bool(_PROPRIETARY.fullmatch(node.software))
        if reasons:
            yield Finding(
                kind="licence",
                message=f"{node.module} may not be free to redistribute: {reasons[0]}.",
                advice="Read its licence before you distribute it. In a bundle, every user can read it.",
                easyconfig=node.easyconfig,
            )


def on_native_cpu(manifest: Manifest) -> Iterator[Finding]:
    if manifest.needs.cpu.native:
        message = f"It was built for the native CPU, {manifest.needs.cpu.target}, and may crash on others."
        advice = "Build with --optarch for the site's oldest CPU, and test it with ebrig verify --cpu."
        yield Finding(kind="native-cpu", message=message, advice=advice)


def on_contents(manifest: Manifest) -> Iterator[Finding]:
    if reductions := manifest.origin.reductions:
        message = f"It comes from a partial run, which was told to do less ({', '.join(reductions)})."
        yield Finding(kind="partial", message=message)
    for each in manifest.software:
        if each.only_in_lua:
            yield Finding(
                kind="module-syntax",
                message=f"The Tcl module of {each.module} lacks statements that only its Lua module has.",
                evidence=[text.partition("\n")[0][:200] for text in each.only_in_lua[:10]],
                advice="For a site without Lmod, build with -- --module-syntax=Tcl and a modtclfooter.",
                easyconfig=each.easyconfig,
            )
