"""Signs that software may not be passed on."""

import re

from ebrig.core.plan import PlannedNode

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


def restriction_on(node: PlannedNode) -> str | None:
    reasons = [_SIGNS[sign] for sign in node.licence_signs if sign in _SIGNS]
    reasons += [_SIGNS["download_instructions"] for file in node.files if file.instructions]
    reasons += ["it is known to have a proprietary licence"] * bool(_PROPRIETARY.fullmatch(node.software))
    return reasons[0] if reasons else None
