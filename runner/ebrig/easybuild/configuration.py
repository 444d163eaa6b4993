"""EasyBuild's configuration files and variables, read on the host as the arguments that they stand for.

No container gets them as they are. So an option is refused, staged, keyed and handed out in one way.
"""

import configparser
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.core.easybuild_options import anchored
from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.reading import read_text
from ebrig.core.host import machine
from ebrig.core.pasted_text import damage_in
from ebrig.core.request import BuildRequest, Options, ReachOptions
from ebrig.core.secrets import is_secret
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument

PREFIX = "EASYBUILD_"
FILES, IGNORED_FILES = "configfiles", "ignoreconfigfiles"
# In these, the name of an option is written without that of its section.
_PREFIXING_SECTIONS = ("container", "job", "easyblock", "unittest")
_SECTIONS = (
    *("DEFAULT", "MAIN", "basic", "config", "easyconfig", "github", "informative", "override", "package"),
    *("regtest", "software", *_PREFIXING_SECTIONS),
)
_LAYOUT = "Write each option as 'name = value', below a section such as [config]."


def merged(given: Sequence[Argument], options: Options, places: Sequence[Path]) -> list[Argument]:
    """As in eb, an argument beats a variable, which beats a file. `places` are searched for those files."""
    variables = _variables(options)
    in_variables = {each.name for name, value in variables for each in of_variable(name, value)}
    weaker = [each for each in of_files(files_of(given, options, places)) if each.name not in in_variables]
    weaker += [each for name, v in variables if is_option(name, v, options) for each in of_variable(name, v)]
    beaten = {each.name for each in given if each.name in arguments.CHANGES}
    beaten.update(["optarch"] if options.optarch else [])
    kept = [*(each for each in weaker if each.name not in beaten), *given]
    found = arguments.in_effect([each for each in kept if each.name not in (FILES, IGNORED_FILES)])
    _check_repository(arguments.value_of(found, "repositorypath") or "", options)
    return found


def _check_repository(path: str, options: Options) -> None:
    """EasyBuild would fail over it only when the build is done."""
    writable = [layout.WORK, "/tmp", *(mount.target for mount in options.mount if mount.writable)]
    writable += [] if Path(options.prefix) in options.stack else [options.prefix]
    if path.startswith("/") and not any(map(Path(path.partition(",")[0]).is_relative_to, writable)):
        remedy = "Leave it out: each installation keeps its easyconfig and its patches in easybuild/."
        raise UsageError(f"EasyBuild's --repositorypath names {path}, where no build can write.", remedy)


def shared_by(request: BuildRequest) -> list[Argument]:
    """The options of all its easyconfigs. A fault in a file is left for the step that finds those."""
    given = arguments.parse(request.eb_args)
    with suppress(UsageError):
        return merged(given, request.options, [Path.cwd()])
    return given


def is_option(name: str, value: str, options: ReachOptions) -> bool:
    """Whether this variable becomes an argument. A secret stays a variable, which is written nowhere."""
    return name.startswith(PREFIX) and not is_secret(name, value, options.not_secret)


def option_of(variable: str) -> str:
    return variable.removeprefix(PREFIX).lower().replace("_", "-")


def of_variable(name: str, value: str) -> list[Argument]:
    """A variable with a value such as 0 does not turn a switch off: eb passes over it."""
    option = option_of(name)
    word = arguments.word_for(option, value)
    try:
        return [] if word == f"--disable-{option}" else arguments.parse([word])
    except UsageError as error:
        raise UsageError(f"In {name}: {error.message}", error.remedy) from None


def files_of(given: Sequence[Argument], options: Options, places: Sequence[Path]) -> list[Path]:
    """The configuration files that arguments and variables name, the weakest first."""
    named = [*(each for name, value in _variables(options) for each in of_variable(name, value)), *given]
    ignored = paths_in(named, IGNORED_FILES, options, places)
    return [path for path in paths_in(named, FILES, options, places) if path not in ignored]


def paths_in(given: Sequence[Argument], option: str, options: Options, places: Sequence[Path]) -> list[Path]:
    """As this host has them: a name may be one within a --mount."""
    paths = []
    for name in (name for each in given if each.name == option for name in (each.value or "").split(",")):
        mounts = [mount for mount in options.mount if Path(name).is_relative_to(mount.target)]
        found = [mount.source / Path(name).relative_to(mount.target) for mount in mounts]
        found += [Path(os.path.abspath(place / os.path.expanduser(name.strip()))) for place in places]
        paths += [next(filter(os.path.exists, found), found[0])] if name.strip() else []
    return paths


def of_files(paths: Sequence[Path]) -> list[Argument]:
    """One parser reads them all, as one file may use a constant that another defines."""
    parser = _Parser()
    parser.read_dict({"DEFAULT": {name: value.replace("%", "%%") for name, value in _constants().items()}})
    own = {path: _read(path, parser) for path in paths}
    found = []
    for path, keys in own.items():
        refused: list[UsageError] = []
        for word in anchored(list(_words(parser, keys, path)), path.parent, unless_in=Path.cwd()):
            try:
                found += arguments.parse([word])
            except UsageError as error:
                refused.append(error)
        for first in refused[:1]:
            raise UsageError(f"In {path}: {first.message}", first.remedy, list(map(str, refused[1:])))
    return found


class _Parser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # capitals mark a constant


def _read(path: Path, parser: _Parser) -> list[tuple[str, str]]:
    """Returns the sections and names of this file's own options."""
    text, alone = read_text("configuration file", path), _Parser(default_section="", interpolation=None)
    try:
        for each in (alone, parser):
            each.read_file(text.splitlines(), path.name)
    except configparser.MissingSectionHeaderError as error:  # its message quotes the line, secrets and all
        raise UsageError(
            f"Line {error.lineno} of {path} is in no section.", damage_in(text) or _LAYOUT
        ) from None
    except configparser.ParsingError as error:
        raise UsageError(
            f"Cannot read line {error.errors[0][0]} of {path}.", damage_in(text) or _LAYOUT
        ) from None
    except configparser.Error as error:
        raise UsageError(
            f"Cannot read {path}: {error.message.partition(']: ')[2]}.", "Write it once."
        ) from None
    keys = [(section, name) for section in alone.sections() for name in alone[section]]
    for section in (section for section, _ in keys if section not in _SECTIONS):
        raise unknown("section", section, _SECTIONS, str(path))  # eb would pass over its options
    return [(section, name) for section, name in keys if section != "DEFAULT" or name != name.upper()]


def _words(parser: _Parser, keys: Sequence[tuple[str, str]], path: Path) -> Iterator[str]:
    for section, name in keys:
        try:
            value = parser[section][name]
        except configparser.InterpolationError:
            remedy = "Define each %(NAME)s under [DEFAULT], and write a percent sign as %%."
            raise UsageError(f"Cannot fill in the value of {name} in {path}.", remedy) from None
        if re.search(r"""\s#|^(["']).*\1$""", value):
            message = (
                f"EasyBuild would take the comment or the quotes of {name} in {path} as part of its value."
            )
            raise UsageError(message, "Write no quotes, and put a comment on a line of its own.")
        yield arguments.word_for(f"{section}-" * (section in _PREFIXING_SECTIONS) + name, value)


def _constants() -> dict[str, str]:
    return {
        "HOME": os.path.expanduser("~"),
        "USER": machine.user_name(),
        "DEFAULT_ROBOT_PATHS": layout.SHIPPED,
        "DEFAULT_REPOSITORYPATH": f"{layout.WORK}/{layout.HOME}/.local/easybuild/ebfiles_repo",
    }


def _variables(options: ReachOptions) -> list[tuple[str, str]]:
    """Those of EasyBuild's among --env."""
    entries = (entry.partition("=") for entry in options.env if entry.startswith(PREFIX))
    values = {name: value if equals else os.environ.get(name) for name, equals, value in entries}
    return [(name, value) for name, value in values.items() if value is not None]
