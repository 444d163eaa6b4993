"""The [slurm] and [gitlab] tables: what a job gets, by its cell's architecture and GPUs."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from ebrig.core.choices import ARCHITECTURES
from ebrig.core.settings.toml import TomlFile, table_at, validated

GPU = "gpu"
_Job = TypeVar("_Job", bound=BaseModel)


class JobSettings(Generic[_Job]):
    """`[NAME]`, then `[NAME.ARCH]`, `[NAME.gpu]` and `[NAME.ARCH.gpu]`, each of which beats those before."""

    def __init__(self, name: str, model: type[_Job], files: Iterable[TomlFile]) -> None:
        """The strongest file comes first."""
        self._model = model
        self._tables: dict[tuple[str, ...], dict[str, Any]] = {}
        for file in reversed(list(files)):
            if name in file.document:
                self._read(file, (name,), file.document[name], [*ARCHITECTURES, GPU])

    def of(self, arch: str, has_gpus: bool) -> _Job:
        scopes = [(), (arch,), *([(GPU,), (arch, GPU)] if has_gpus else [])]
        values = {name: value for scope in scopes for name, value in self.table(*scope).items()}
        return self._model.model_construct(**values)

    def table(self, *scope: str) -> dict[str, Any]:
        return self._tables.get(scope, {})

    def _read(self, file: TomlFile, keys: tuple[str, ...], value: Any, inner: list[str]) -> None:
        table = table_at(file, keys, value, [*self._model.model_fields, *inner])
        self._tables.setdefault(keys[1:], {}).update(validated(self._model, file, keys, table))
        for name in inner:
            if name in table:
                self._read(file, (*keys, name), table[name], [] if name == GPU else [GPU])
