"""`ebrig os` and `ebrig doctor`."""

import json
from dataclasses import asdict

import typer

from ebrig.cli import options


def list_systems(as_json: options.Json = False) -> None:
    """List the operating systems that --os takes."""
    from ebrig.console.results import show_table
    from ebrig.workflows.options import catalogue

    systems = list(catalogue().systems.values())
    if as_json:
        fields = {"id", "title", "note", "stands_in_for", "glibc", "base_image", "architectures", "built_on"}
        fields |= {"modules_tool", "easybuild_4_only_on"}
        print(json.dumps([system.model_dump(include=fields) for system in systems], indent=2))
        return
    rows = [
        {
            "os": system.id,
            "glibc": system.glibc,
            "architectures": " ".join(system.architectures),
            "really built": " ".join(system.built_on) or "not yet",
            "note": system.note or _only_4(system.easybuild_4_only_on),
        }
        for system in systems
    ]
    show_table(rows)


def _only_4(architectures: tuple[str, ...]) -> str:
    return f"only EasyBuild 4 on {', '.join(architectures)}" if architectures else ""


@options.taking("cache_dir")
def doctor(flags: options.Flags, as_json: options.Json = False) -> None:
    """Say what this host can do, and how to mend what it cannot. Exits 3 if no engine works."""
    from ebrig.console.results import show_checks
    from ebrig.workflows import doctor
    from ebrig.workflows.options import without_system

    checks = doctor.examine(without_system(flags))
    if as_json:
        print(
            json.dumps({"can_build": doctor.can_build(checks), "checks": list(map(asdict, checks))}, indent=2)
        )
    else:
        show_checks(checks)
    raise typer.Exit(0 if doctor.can_build(checks) else 3)
