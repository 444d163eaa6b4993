"""Naming what would configure plain eb on this host. No run takes it unasked."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest, Options
from ebrig.easybuild import arguments, configuration


def findings(request: BuildRequest) -> Iterator[Finding]:
    options, given, here = request.options, arguments.parse(request.eb_args), [Path.cwd()]
    settled = {each.name for each in configuration.shared_by(request)} | {
        entry.partition("=")[0] for entry in options.env
    }
    settled.update(["optarch"] if options.optarch else [])
    names, remedies, words = [], [], []
    for name, value in sorted(os.environ.items()):
        if not name.startswith(configuration.PREFIX) or name in settled:
            continue
        try:
            if any(each.name not in settled for each in configuration.of_variable(name, value)):
                names.append(name)
                words += ["--env", name]
        except UsageError as error:
            if not _own_paths(options).issuperset(filter(None, value.split(os.pathsep))):
                names.append(name)
                remedies.append(f"{name} cannot be passed on. {error.remedy}")
    known = configuration.files_of(given, options, here)
    known += configuration.paths_in(given, configuration.IGNORED_FILES, options, here)
    files = [str(path) for path in _default_files() if path not in known]
    words += ["--", f"--{configuration.FILES}={','.join(files)}"] if files else []
    if names or files:
        yield Finding(
            kind="host-configuration",
            message=f"This run does not use {', '.join([*names, *files])}, which plain eb would read.",
            advice=" ".join(
                [
                    *remedies,
                    *[f"To pass {'the rest' if remedies else 'that'} on, add: {shlex.join(words)}"]
                    * bool(words),
                ]
            ),
        )


def _own_paths(options: Options) -> set[str]:
    """A variable that names only these has been carried over to ebrig's own options."""
    return set(map(str, [options.prefix, options.work_dir, *options.sources, *options.robot_path]))


def _default_files() -> list[Path]:
    """The weakest first. EasyBuild 4 looks in /etc, and EasyBuild 5 in /etc/xdg."""
    folders = filter(None, os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg:/etc").split(os.pathsep)[::-1])
    paths = [path for folder in folders for path in sorted(Path(folder, "easybuild.d").glob("*.cfg"))]
    paths.append(
        Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "easybuild/config.cfg")
    )
    return list(filter(os.path.isfile, paths))
