"""`ebrig os` and `ebrig doctor`."""

from ebrig.cli.invocation import Invocation
from ebrig.cli.options import taking

_LISTED = ("id", "title", "note", "stands_in_for", "glibc", "base_image", "architectures", "built_on")


@taking("as_json")
def list_systems(call: Invocation) -> None:
    """List the operating systems that --os accepts."""
    from ebrig.cli.console.host import show_systems
    from ebrig.images.selection import catalogue

    fields = {*_LISTED, "modules_tool", "easybuild_4_only_on"}
    call.finish([system.model_dump(include=fields) for system in catalogue().systems.values()], show_systems)


@taking("cache_dir", "as_json")
def doctor(call: Invocation) -> None:
    """Check what this host can do, and show how to fix each problem.

    The exit code is 3 if no container engine works.
    """
    from ebrig.cli.console.host import show_checks
    from ebrig.engines.doctor import can_build, examine

    works = can_build(checks := examine(call.options()))
    call.finish({"can_build": works, "checks": checks}, lambda _: show_checks(checks), 0 if works else 3)
