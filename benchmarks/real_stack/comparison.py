"""The part of the stack above Open MPI, built once by ebrig and once by hand, on the same toolchain."""

import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from contenders import Contenders
from measuring import ratio
from real_stack.easyconfigs import ABOVE_MPI, HOOKS, stack

_AIM = 0.65


def compare(files: Mapping[str, Path], sources: Path, cache: Path, options: Sequence[str]) -> int:
    """Returns the exit code."""
    upper = [files[each.name] for each in ABOVE_MPI]
    common = ["--json", f"--sources={sources}", "--", f"--hooks={HOOKS}"]
    # eb checks the OS dependencies of the toolchain too, though that is installed.
    packages = sorted({name for each in stack(system_gcc=False) for name in each.os_packages})
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        both = Contenders(Path(scratch), options, sources, packages)
        print("Building the toolchain and the images, if need be. This is not timed.", file=sys.stderr)
        prefix = both.prefix_with(both.ebrig("build", files["gompi"], *common)[0], cache)
        both.ebrig("plan", *upper, *common)
        both.peer(upper[0].parent, "--version")

        print("Building by hand.", file=sys.stderr)
        peer = both.peer(upper[0].parent, *(path.name for path in upper), prefix=prefix)
        print(f"That took {peer.seconds:.0f} s. Building with ebrig.", file=sys.stderr)
        report, ours = both.ebrig("build", *upper, *common)
        for build in json.loads(report)["builds"]:
            if build["requested"]:
                print(f"{build['easyconfig']:48} {build['seconds']:5.0f} s", flush=True)
    figure = ratio("the stack above Open MPI", {"ours": ours, "peer": peer}, _AIM)
    print(figure)
    return int(figure.value > figure.aim)
