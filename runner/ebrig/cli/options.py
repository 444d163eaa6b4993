"""Each option, declared once so that it means the same in every command."""

import functools
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from ebrig.cli.invocation import EB_ARGS, Invocation
from ebrig.core import choices
from ebrig.core.errors import unknown

Command = Callable[..., None]


def taking(*names: str, repeatable: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command a flag for each of these names. They reach it in its first argument, an Invocation."""
    kinds = _FLAGS | {name: Annotated[list[str] | None, *_FLAGS[name].__metadata__] for name in repeatable}
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kinds[name])
        for name in _FLAGS
        if name in names
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(context: typer.Context, **given: Any) -> None:
            flags = {name: value for name in names if (value := given.pop(name)) not in (None, [], ())}
            output = {name: flags.pop(name) for name in OUTPUT if name in flags}
            before = [
                f"--{name.replace('_', '-')}={value}"
                for name in OF_EASYBUILD
                for value in flags.pop(name, ())
            ]
            command(Invocation(flags, (*context.meta.get(EB_ARGS, ()), *before), **output), **given)

        first, *own = signature(command).parameters.values()
        parameters = [first.replace(name="context", annotation=typer.Context), *own, *added]
        with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def _systems() -> Iterable[str]:
    from ebrig.images.selection import catalogue

    return catalogue().systems


def _value(metavar: str, text: str, names: Callable[[], Iterable[str]] | None = None) -> Any:
    return Annotated[str | None, typer.Option(metavar=metavar, help=text, autocompletion=names)]


def _values(metavar: str, text: str) -> Any:
    return Annotated[list[str] | None, typer.Option(metavar=metavar, help=f"{text} Repeatable.")]


def _choice(names: tuple[str, ...], text: str) -> Any:
    return _value("|".join(names), text, lambda: names)


def _switch(text: str, *spellings: str) -> Any:
    return Annotated[bool | None, typer.Option(*spellings, help=text)]


def option(metavar: str, text: str, *spellings: str) -> Any:
    return typer.Option(*spellings, metavar=metavar, help=text)


def switch(spelling: str, text: str) -> Any:
    return typer.Option(spelling, help=text)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def format_option(names: tuple[str, ...]) -> Any:
    def check(name: str) -> str:
        if name not in names:
            raise unknown("format", name, names)
        return name

    metavar, text = "|".join(names), "The format to print."
    return typer.Option("--format", metavar=metavar, help=text, callback=check, autocompletion=lambda: names)


_OS_HELP = "The operating system, such as debian-12. The default is this host's."
# All default to None, which leaves the choice to the variables and the files.
_SETTINGS: dict[str, Any] = {
    "os": Annotated[str | None, typer.Option("--os", metavar="ID", help=_OS_HELP, autocompletion=_systems)],
    "arch": _choice(choices.ARCHITECTURES, "The CPU architecture. The default is this host's."),
    "engine": _choice(choices.ENGINES, "The container engine. The default is the first that works."),
    "easybuild": _value(
        "RELEASE|DIR|COMMITS",
        "The EasyBuild to use: a release, a folder of git checkouts, develop[@DATE], or the commits "
        f"FRAMEWORK,EASYBLOCKS[,EASYCONFIGS]. The default is {choices.DEFAULT_EASYBUILD}.",
    ),
    "base_image": _value("REF|FILE", "Start the image from this image or root filesystem tarball."),
    "bootstrap": _switch("Make the base image from this host's package mirror, without a registry."),
    "image": _value("REF|FILE", "Use this image, tarball or SIF file without changing it."),
    "recipe": _value("FILE", "Build the image from this Dockerfile or Apptainer definition."),
    "mirror": _values("[ARCHIVE=]URL", "Install the image's packages from this mirror."),
    "ca_certificate": _value("FILE", "Make the image trust the certificates in this PEM file."),
    "proxy": _value("URL", "Use this HTTP proxy to build the image and to download files."),
    "packages": _values("NAME", "Add this OS package to the image."),
    "apptainer_format": _choice(choices.APPTAINER_FORMATS, "How Apptainer images are stored on disk."),
    "network": _choice(choices.NETWORKS, "The network of containers and image builds."),
    "offline": _switch("Run EasyBuild without any network access."),
    "sources": _values("DIR", "Look for source archives in this folder."),
    "robot_path": _values("DIR", "Look for easyconfigs in this folder."),
    "easystack_entry": _values("NAME", "Take only this easyconfig from the easystack files."),
    "stack": _values("DIR", "Take dependencies from this existing EasyBuild installation."),
    "stack_module_path": _values("DIR", "The stack's folder of module files. The default is modules/all."),
    "stack_naming_scheme": _value("NAME", "The stack's module naming scheme, such as HierarchicalMNS."),
    "stack_module_syntax": _choice(choices.MODULE_SYNTAXES, "The syntax of the stack's module files."),
    "stack_hidden": _values("NAME", "The stack has this software as a hidden module."),
    "env": _values("NAME[=VALUE]", "Set this environment variable in the containers."),
    "requested_env": _values(
        "NAME[=VALUE]", "Set this for the requested builds alone. NAME alone unsets it."
    ),
    "not_secret": _values("NAME", "Do not treat the value of this --env variable as a secret."),
    "mount": _values("SRC[:DST][:rw]", "Mount this path in the containers. It is read-only without :rw."),
    "prefix": _value("PATH", f"The installation path. The default is {choices.DEFAULT_PREFIX}."),
    "python": _value("VERSION", "Run EasyBuild with this Python of the image, such as 2.7 or 3.6."),
    "optarch": _value("TARGET", "The CPU to optimise for: a name, GENERIC, or flags. The default is native."),
    "compile_for": _value("TARGET", "Compile the requested easyconfigs for this CPU, and then stop."),
    "gpus": _value(
        "auto|none|all|IDS", "The GPUs to use. By default, software for GPUs gets those that there are."
    ),
    "jobs": _value("N", "The number of builds at one time. The default depends on cores and memory."),
    "executor": _choice(choices.EXECUTORS, "Where to build. The default is local, which is this host."),
    "slurm_env": _switch("Give the variables of the Slurm job to the requested builds."),
    "timeout": _value("TIME", "The time limit of the whole run, such as 90 (seconds), 45m or 1h30m."),
    "out": _value("DIR", "The run directory. The default is a new folder in ./ebrig-runs."),
    "work_dir": _value("DIR", "Compile here. The default is $TMPDIR in a Slurm job, else the run directory."),
    "cache_dir": _value("DIR", "The cache of EasyBuild releases, sources and built dependencies."),
    "no_cache": _switch("Build every dependency again, and do not cache it.", "--no-cache/--cache"),
    "reuse": _switch("Take requested easyconfigs from a cache or a stack too, and build only the others."),
    "keep_deps": _switch("Keep cached dependencies if only hooks, EasyBuild, OS packages or mounts differ."),
    "ccache": _switch("Keep a compiler cache for the requested builds."),
    "remote_cache": _values(
        "URL|DIR", "Pull missing builds from here: oci://REGISTRY/NAME, https:// or a folder."
    ),
    "trust": _values(
        "FILE|any", "Use remote entries and bundles that one of these OpenSSH public keys signed."
    ),
    "push": _switch("Upload each finished build to the first remote cache."),
    "sign_key": _value("FILE", "Sign pushes and bundles with this OpenSSH private key. Pulls trust it too."),
    "push_licensed": _values("NAME", "Push this software although its licence may forbid that."),
    "own_image": _switch("Use this host's image, not the remote cache's. With --push, it replaces that one."),
    "baseline": _switch("If an easyconfig fails, also build its version from before the change."),
    "check": _switch("Build the requested easyconfigs a second time, and compare the files."),
    "github_user": _value("NAME", "The author's name in comment.md."),
    "github_url": _value("URL", f"The server of the pull requests. The default is {choices.GITHUB}."),
    "github_api_url": _value("URL", "The address of that server's REST API, if it is not the usual one."),
    "github_account": _value("NAME", f"The repositories' owner. The default is {choices.GITHUB_ACCOUNT}."),
    "git_mirror": _value("URL|DIR", "Fetch EasyBuild's three git repositories from this mirror."),
}
OF_EASYBUILD = {
    "easystack": _values("FILE", "Build the easyconfigs that this easystack file lists."),
    "from_pr": _values("N[@COMMIT|@DATE]", "Take easyconfigs from this pull request."),
    "from_commit": _values("COMMIT", "Take easyconfigs from this commit."),
    "include_easyblocks_from_pr": _values("N[@COMMIT|@DATE]", "Take easyblocks from this pull request."),
    "include_easyblocks_from_commit": _values("COMMIT", "Take easyblocks from this commit."),
}
OUTPUT = {
    "as_json": _switch("Print the result as JSON. All other output goes to standard error.", "--json"),
    "verbose": _switch("Show the logs while they are written.", "--verbose", "-v"),
    "yes": _switch("Answer yes to every question.", "--yes", "-y"),
}
_FLAGS = _SETTINGS | OF_EASYBUILD | OUTPUT
OF_A_BUILD = (*_SETTINGS, *OF_EASYBUILD)
OF_A_RECIPE = ("os", "arch", "base_image", "bootstrap", "recipe", "mirror", "ca_certificate", "packages")
OF_AN_IMAGE = (*OF_A_RECIPE, "engine", "proxy", "network", "cache_dir")
OF_GITHUB = ("github_url", "github_api_url", "proxy", "offline")

_EASYCONFIGS = "Easyconfig files, folders, easystack files, or names of easyconfigs that EasyBuild ships."
Easyconfigs = Annotated[list[str] | None, argument("EASYCONFIG...", _EASYCONFIGS)]
RunPath = Annotated[Path, argument("RUN", "A run directory.")]
