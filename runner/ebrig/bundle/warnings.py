"""What the user should know before passing a bundle on, or relying on one."""

from collections.abc import Iterator, Sequence

from ebrig.bundle.manifest import Manifest
from ebrig.bundle.modulefiles import HOW_TO_GET_TCL
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Finding
from ebrig.easybuild.licences import restriction_on


def on_licences(nodes: Sequence[PlannedNode]) -> Iterator[Finding]:
    for node in nodes:
        if reason := restriction_on(node):
            yield Finding(
                kind="licence",
                message=f"{node.module} may not be free to redistribute: {reason}.",
                advice="Read its licence before you distribute it. Whoever has the bundle has all its files.",
                easyconfig=node.easyconfig,
            )


def on_native_cpu(manifest: Manifest) -> Iterator[Finding]:
    if manifest.needs.cpu.native:
        cpu = f"the native CPU, {target}" if (target := manifest.needs.cpu.target) else "an unknown CPU"
        message = f"It was built for {cpu}, and may crash on others."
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
                advice=HOW_TO_GET_TCL,
                easyconfig=each.easyconfig,
            )
