"""Merging the layers of settings into the options of a run."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ValidationError

from ebrig.core.choices import JOB_TABLES
from ebrig.core.errors import UsageError, closest, unknown
from ebrig.core.files.reading import settings_files
from ebrig.core.model import first_complaint
from ebrig.core.request import SETTING_NAMES, HostOptions, Options
from ebrig.core.settings.toml import TomlFile

_VARIABLE_PREFIX = "EBRIG_"
_COMMAND_LINE, _ENVIRONMENT = "the command line", "the environment"
_PATH_LISTS = ("sources", "robot_path", "stack", "stack_module_path", "trust")
# These exclude each other, so the strongest layer that names one decides.
BASE_CHOICES = ("base_image", "bootstrap", "image", "recipe")
_MATRIX_TABLES = ("matrix", *JOB_TABLES)  # not options of a single run

Values = dict[str, Any]


@dataclass(frozen=True)
class _Layer:
    origin: str
    values: Values
    by_system: dict[str, Values] = field(default_factory=dict)
    catalogue: dict[str, Values] = field(default_factory=dict)  # the other keys of those tables
    file: TomlFile | None = None


@dataclass(frozen=True)
class Settings:
    layers: list[_Layer]  # the strongest first

    def options(self, system: str | None = None) -> Options:
        """Within one file, a `[systems.ID]` table beats the top level."""
        merged: Values = {}
        for layer in reversed(self.layers):
            for values in (layer.values, layer.by_system.get(system or "", {})):
                if any(values.get(name) for name in BASE_CHOICES):
                    merged = {name: value for name, value in merged.items() if name not in BASE_CHOICES}
                merged |= values
        return Options.model_construct(**merged)

    @property
    def files(self) -> list[TomlFile]:
        return [layer.file for layer in self.layers if layer.file]

    @property
    def flags(self) -> Values:
        return next(layer.values for layer in self.layers if layer.origin == _COMMAND_LINE)

    @property
    def variables(self) -> Values:
        return next(layer.values for layer in self.layers if layer.origin == _ENVIRONMENT)

    def overridden(self, values: Values) -> "Settings":
        return Settings([_Layer("", values), *self.layers])

    def with_defaults(self, values: Values) -> "Settings":
        return Settings([*self.layers, _Layer("", values)])

    def with_table(self, file: TomlFile, values: Values, beats_systems: bool = False) -> "Settings":
        """With options that beat the top level of that file."""
        at = next(number for number, layer in enumerate(self.layers) if layer.file is file)
        systems = [] if beats_systems else [_Layer("", {}, self.layers[at].by_system)]
        return Settings([*self.layers[:at], *systems, _Layer("", values), *self.layers[at:]])

    def only_from(self, files: Sequence[TomlFile], name: str) -> "Settings":
        """With this option taken out of the environment and of all other files."""

        def without(values: Values) -> Values:
            return {key: value for key, value in values.items() if key != name}

        return Settings(
            [
                replace(
                    layer,
                    values=without(layer.values),
                    by_system={system: without(values) for system, values in layer.by_system.items()},
                )
                if layer.origin == _ENVIRONMENT or (layer.file and layer.file not in files)
                else layer
                for layer in self.layers
            ]
        )

    def catalogue_tables(self) -> list[tuple[str, Values, str]]:
        """Each `[systems.ID]` table without its options, and the file that holds it; the weakest first."""
        layers = reversed(self.layers)
        return [(name, table, layer.origin) for layer in layers for name, table in layer.catalogue.items()]


def load_settings(flags: Mapping[str, Any], matrix_file: Path | None = None) -> Settings:
    """A matrix file is also the strongest of the settings files."""
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    flag_layer = _Layer(_COMMAND_LINE, _validated(given, "--{dashed}"))
    files = [TomlFile.read(matrix_file, "matrix file")] if matrix_file else []
    files += [TomlFile.read(path) for path in settings_files() if path != matrix_file]
    return Settings([flag_layer, _variables_layer(), *map(_file_layer, files)])


def variable_of(option: str) -> str:
    return _VARIABLE_PREFIX + option.upper()


def cache_directory(options: HostOptions) -> Path:
    return options.cache_dir or platformdirs.user_cache_path("ebrig")


def proxies(options: HostOptions) -> dict[str, str]:
    """The variables that make programs use the `proxy` setting."""
    if not options.proxy:
        return {}
    exceptions = {name: value for name, value in os.environ.items() if name.lower() == "no_proxy" and value}
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    return dict.fromkeys(names, options.proxy) | exceptions


def _variables_layer() -> _Layer:
    names = {variable_of(name): name for name in SETTING_NAMES}
    values: Values = {}
    for variable, text in os.environ.items():
        if not variable.startswith(_VARIABLE_PREFIX) or not text:
            continue
        if variable in names:
            values[names[variable]] = _variable_value(variable, names[variable], text)
        # Users' own scripts may use the prefix too, so only a near miss is an error.
        elif closest(variable.removeprefix(_VARIABLE_PREFIX), names.values(), cutoff=0.8):
            raise unknown("variable", variable, names)
    return _Layer(_ENVIRONMENT, _validated(values, _VARIABLE_PREFIX + "{upper}"))


def _variable_value(variable: str, name: str, text: str) -> str | list[str]:
    if name in _PATH_LISTS:
        return [path for path in text.split(os.pathsep) if path]
    is_list = isinstance(Options.model_fields[name].default, tuple)
    try:
        return shlex.split(text) if is_list else text.strip()
    except ValueError as error:
        raise UsageError(f"{variable}: {error}.", "Quote its words as in a shell.") from None


def _file_layer(file: TomlFile) -> _Layer:
    path = file.path
    document = {name: value for name, value in file.document.items() if name not in _MATRIX_TABLES}
    tables = document.pop("systems", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"'systems' in {path} must hold tables.", 'Write [systems."debian-12"].')
    by_system, catalogue = {}, {}
    for system, table in tables.items():
        if dotted := next((key for key in table if key[:1].isdigit()), None):
            raise UsageError(
                f"[systems.{system}.{dotted}] in {path} has a dot outside quotes.",
                f'Write [systems."{system}.{dotted}"].',
            )
        if "os" in table:
            raise UsageError(f'[systems."{system}"] in {path} sets os.', "Move it to the top of the file.")
        options = {name: value for name, value in table.items() if name in SETTING_NAMES}
        by_system[system] = _validated(options, '{name} of [systems."{system}"]', file, system)
        catalogue[system] = {name: value for name, value in table.items() if name not in options}
    return _Layer(str(path), _validated(document, "{name}", file), by_system, catalogue, file)


def _validated(values: Values, spelling: str, file: TomlFile | None = None, system: str = "") -> Values:
    """Check one layer. `spelling` is how its user wrote a setting's name."""

    def place(name: str) -> str:
        written = spelling.format(name=name, dashed=name.replace("_", "-"), upper=name.upper(), system=system)
        return f"{written} in {file.name}" if file else written

    where = file.place(*(["systems", system] if system else [])) if file else ""
    for name in values:
        if name not in SETTING_NAMES:
            raise unknown("setting", name, [*SETTING_NAMES, "systems", *_MATRIX_TABLES], where)
    try:
        options = Options.model_validate(values, context={"folder": file.path.parent if file else ""})
    except ValidationError as error:
        keys, reason = first_complaint(error)
        raise UsageError(f"{place(keys[0])}: {reason}") from None
    chosen = [name for name in BASE_CHOICES if getattr(options, name)]
    if len(chosen) > 1:
        raise UsageError(f"{' and '.join(map(place, chosen))} exclude each other.", "Use only one of them.")
    return {name: getattr(options, name) for name in values}


def load_options(flags: Mapping[str, Any]) -> Options:
    """With no OS filled in, for commands that must work on a host that is not in the catalogue."""
    return load_settings(flags).options()
