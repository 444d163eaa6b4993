"""A Dockerfile as an Apptainer definition.

spython does the converting, but runs all commands in one shell, exports no variable, and copies files
before anything else. So it is given a Dockerfile rewritten to mean the same under those rules.
"""

import re
import shlex
import tempfile
from pathlib import Path

from spython.main.parse.parsers import DockerParser
from spython.main.parse.writers import SingularityWriter

from ebrig.core.errors import UsageError
from ebrig.images.base import named_base
from ebrig.images.dockerfile import Dockerfile, Instruction

# ebrig brings its own command, and publishes no port.
_OF_A_SERVICE = ("CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "STOPSIGNAL", "VOLUME")
_WITHOUT_EFFECT = (*_OF_A_SERVICE, "LABEL", "MAINTAINER")
_CONTEXT = "/.build-context"


class _Lost(Exception):
    pass


def to_definition(dockerfile: Dockerfile) -> str:
    lines, variables, losses = [], [], []
    for position, instruction in enumerate(dockerfile.instructions):
        try:
            lines += _rewritten(instruction, dockerfile, position)
            variables += [_assignments(instruction)] if instruction.name == "ENV" else []
        except _Lost as lost:
            losses.append(f"line {instruction.line}: {instruction.name} {lost}")
    if losses:
        raise UsageError(
            f"Converting {dockerfile.path} for Apptainer would lose part of it.",
            "Change these lines, write a definition, or build it elsewhere and use ebrig image load.",
            losses,
        )
    with tempfile.TemporaryDirectory() as folder:
        copies = dockerfile.named("COPY")
        Path(folder, "Dockerfile").write_text("\n".join([*lines, f"RUN rm -rf {_CONTEXT}", ""]))
        stages = DockerParser(str(Path(folder, "Dockerfile"))).recipe
    for stage in stages.values():
        stage.environ, stage.files = variables, [[".", _CONTEXT]] if copies else []
    definition = str(SingularityWriter(stages).convert())
    header = "Bootstrap: {}\nFrom: {}\n".format(*named_base(dockerfile.bases[0]).apptainer_source)
    return header + definition.split("\n", 2)[2] + "\n"


def _rewritten(instruction: Instruction, dockerfile: Dockerfile, position: int) -> list[str]:
    name, value = instruction.name, instruction.value
    earlier, later = dockerfile.instructions[:position], dockerfile.instructions[position + 1 :]
    has_started = any(each.name == "FROM" for each in earlier)
    if name in _WITHOUT_EFFECT or (name == "ARG" and not has_started):
        return []
    if "{{" in value:
        raise _Lost("holds {{, which Apptainer takes for a variable of its own")
    if value.startswith("--"):
        raise _Lost(f"{value.split()[0].partition('=')[0]} has no equivalent")
    match name:
        case "FROM" if has_started or not dockerfile.bases:
            raise _Lost("starts a second stage, or from no image")
        case "FROM":
            return [f"FROM {dockerfile.bases[0]}"]
        case "RUN":
            return [f"RUN {shlex.join(instruction.json_words() or ['/bin/sh', '-c', value])}"]
        case "ARG":
            defaults = [each for each in earlier if each.name == "ARG" and each.value.startswith(f"{value}=")]
            return [
                f"RUN export {_assignments(each)}" for each in ([instruction] if "=" in value else defaults)
            ]
        case "ENV":
            arguments = [each.value.partition("=")[0] for each in earlier if each.name == "ARG"]
            if any(re.search(rf"\$\{{?{re.escape(argument)}\b", value) for argument in arguments):
                raise _Lost("uses an ARG, which would be gone when the image runs")
            return [f"RUN export {_assignments(instruction)}"]
        case "WORKDIR":
            return [f"WORKDIR {_quoted(value)}"]
        case "COPY":
            return _copy(instruction, dockerfile.path.parent)
        case "USER" if value.partition(":")[0] in ("root", "0") or not any(
            each.name == "RUN" for each in later
        ):
            return []  # builds run as the caller in any case
        case "USER":
            raise _Lost("would be ignored: every command would run as root")
    raise _Lost("has no equivalent")


def _assignments(instruction: Instruction) -> str:
    value = instruction.value
    if re.search(r"`|\$\(", value) or re.search(r"[;&|<>()]", re.sub(r"\"[^\"]*\"|'[^']*'", "", value)):
        raise _Lost("holds characters that a shell would act on")
    name, *rest = value.split(maxsplit=1)
    return value if "=" in name else f"{name}={_quoted(''.join(rest))}"


def _quoted(text: str) -> str:
    """Variables in it are expanded, as Docker does."""
    if re.search(r'[`\\"]|\$\(', bare := text.removeprefix('"').removesuffix('"')):
        raise _Lost("holds characters that a shell would act on")
    return f'"{bare}"'


def _copy(instruction: Instruction, folder: Path) -> list[str]:
    *patterns, destination = instruction.words()
    if (folder / ".dockerignore").exists():
        raise _Lost("would disregard .dockerignore")
    commands = []
    for pattern in patterns:
        relative = pattern.lstrip("/")
        sources = [folder / relative] if (folder / relative).exists() else sorted(folder.glob(relative))
        if not sources:
            raise _Lost(f"names {pattern}, which is not beside the Dockerfile")
        for source in sources:
            staged, target = shlex.quote(f"{_CONTEXT}/{source.relative_to(folder)}"), _quoted(destination)
            is_folder = source.is_dir() or destination.endswith("/")
            commands.append(f"RUN mkdir -p {target}" if is_folder else f'RUN mkdir -p "$(dirname {target})"')
            commands.append(f"RUN cp -R --preserve=mode {staged}{'/.' if source.is_dir() else ''} {target}")
    return commands
