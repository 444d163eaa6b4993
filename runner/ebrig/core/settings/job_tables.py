"""The [slurm], [gitlab] and [github] tables: what a job gets, by its architecture, GPUs and software."""

import fnmatch
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ebrig.core.choices import ARCHITECTURES
from ebrig.core.errors import UsageError
from ebrig.core.settings.toml import TomlFile, table_at, validated

GPU, SOFTWARE = "gpu", "software"
_Job = TypeVar("_Job", bound=BaseModel)


class JobSettings(Generic[_Job]):
    """`[NAME]`, `[NAME.ARCH]`, `[NAME.gpu]`, `[NAME.ARCH.gpu]` and `[NAME.software.X]`. The last one wins."""

    def __init__(self, name: str, model: type[_Job], files: Iterable[TomlFile]) -> None:
        """The strongest file comes first."""
        self._model = model
        self._tables: dict[tuple[str, ...], dict[str, Any]] = {}
        for file in reversed(list(files)):
            if name in file.document:
                self._read(file, (name,), file.document[name], [*ARCHITECTURES, GPU, SOFTWARE])

    def of(self, arch: str, has_gpus: bool, software: str = "") -> _Job:
        scopes = [(), (arch,), *([(GPU,), (arch, GPU)] if has_gpus else [])]
        values = {name: value for scope in scopes for name, value in self.table(*scope).items()}
        return self._model.model_construct(**values | self.of_software(software))

    def of_software(self, software: str) -> dict[str, Any]:
        """A table may be named with a pattern, and a longer name beats a shorter one."""
        names = [scope[1] for scope in self._tables if scope[:1] == (SOFTWARE,) and software]
        fitting = [name for name in names if fnmatch.fnmatchcase(software.lower(), name.lower())]
        fitting.sort(key=lambda name: (name.lower() == software.lower(), len(name)))
        return {key: value for name in fitting for key, value in self.table(SOFTWARE, name).items()}

    def table(self, *scope: str) -> dict[str, Any]:
        return self._tables.get(scope, {})

    def _read(self, file: TomlFile, keys: tuple[str, ...], value: Any, inner: list[str]) -> None:
        table = table_at(file, keys, value, [*self._model.model_fields, *inner])
        self._tables.setdefault(keys[1:], {}).update(validated(self._model, file, keys, table))
        for name in (name for name in inner if name in table):
            if name != SOFTWARE:
                self._read(file, (*keys, name), table[name], [] if name == GPU else [GPU])
            elif isinstance(table[name], dict):
                for software, own in table[name].items():
                    self._read(file, (*keys, name, software), own, [])
            else:
                remedy = f"Write one for each software, such as [{keys[0]}.software.PyTorch]."
                raise UsageError(f"{file.place(*keys, name)} must hold tables.", remedy)
