"""Each option, declared once so that it means the same in every command.

All default to None, which leaves the choice to the settings.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from ebrig.errors import unknown
from ebrig.model import choices


def settings_among(parameters: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's parameters that are settings."""
    from ebrig.model.options import Options

    return {name: value for name, value in parameters.items() if name in Options.model_fields}


def _completing(names: Callable[[], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names() if name.startswith(incomplete)]

    return complete


def _systems() -> Iterable[str]:
    from ebrig.workflows.options import catalogue

    return catalogue().systems


def _value(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _choice(names: tuple[str, ...], text: str) -> Any:
    return typer.Option(metavar="|".join(names), help=text, autocompletion=_completing(lambda: names))


def format_option(names: tuple[str, ...]) -> Any:
    def check(name: str) -> str:
        if name not in names:
            raise unknown("format", name, names)
        return name

    return typer.Option(
        "--format", metavar="|".join(names), callback=check, autocompletion=_completing(lambda: names)
    )


Os = Annotated[
    str | None,
    typer.Option(
        "--os",
        metavar="ID",
        help="Such as debian-12. Default: the host's.",
        autocompletion=_completing(_systems),
    ),
]
Arch = Annotated[str | None, _choice(choices.ARCHITECTURES, "Default: the host's.")]
Engine = Annotated[str | None, _choice(choices.ENGINES, "Default: the first that works.")]
EasyBuild = Annotated[
    str | None,
    _value("RELEASE|DIR", f"A release, or a folder of checkouts. Default: {choices.DEFAULT_EASYBUILD}."),
]
BaseImage = Annotated[str | None, _value("REF|FILE", "Start from this image or root-filesystem tarball.")]
Bootstrap = Annotated[
    bool | None, typer.Option(help="Make the base from the host's package mirror, with no registry.")
]
Image = Annotated[str | None, _value("REF|FILE", "Run this image, tarball or SIF as it is.")]
Recipe = Annotated[str | None, _value("FILE", "Build this Dockerfile or Apptainer definition instead.")]
Mirror = Annotated[list[str] | None, _value("[ARCHIVE=]URL", "A package mirror for the image. Repeatable.")]
Proxy = Annotated[str | None, _value("URL", "An HTTP proxy, for making the image and for downloads.")]
CaCertificate = Annotated[str | None, _value("FILE", "Certificates for the image to trust, in PEM form.")]
Python = Annotated[
    str | None, _value("VERSION", "Which of the image's Pythons runs EasyBuild: 2.7, 3.6, ...")
]
Optarch = Annotated[
    str | None, _value("TARGET", "A CPU name such as zen2, GENERIC, or flags. Default: native.")
]
Gpus = Annotated[str | None, _value("all|IDS", "Pass these GPUs through, and fail if they are not seen.")]
Packages = Annotated[list[str] | None, _value("NAME", "One more OS package for the image. Repeatable.")]
ApptainerFormat = Annotated[
    str | None,
    _choice(choices.APPTAINER_FORMATS, "How Apptainer images are kept. Default: SIF if it can mount one."),
]
Network = Annotated[str | None, _choice(choices.NETWORKS, "For containers and image builds.")]
Offline = Annotated[bool | None, typer.Option(help="Give EasyBuild no network at all.")]
Sources = Annotated[list[str] | None, _value("DIR", "A folder of source archives. Repeatable.")]
RobotPath = Annotated[list[str] | None, _value("DIR", "A folder of more easyconfigs. Repeatable.")]
Env = Annotated[list[str] | None, _value("NAME[=VALUE]", "A variable for the builds. Repeatable.")]
Mount = Annotated[list[str] | None, _value("SRC[:DST][:rw]", "A path that builds may see. Repeatable.")]
Prefix = Annotated[
    str | None, _value("PATH", f"Where to install, in the container. Default: {choices.DEFAULT_PREFIX}.")
]
Timeout = Annotated[str | None, _value("TIME", "A limit for the whole run: 90 (seconds), 45m, 1h30m.")]
Out = Annotated[str | None, _value("DIR", "The run directory. Default: a new one in ./ebrig-runs.")]
CacheDir = Annotated[str | None, _value("DIR", "Where EasyBuild, sources and dependencies are kept.")]
GithubUser = Annotated[str | None, _value("NAME", "Whom comment.md names as its author.")]

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, alone on standard output.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the logs as they are written.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to any question.")]
