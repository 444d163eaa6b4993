"""Reading back a run's request and plan. The directory may have come from someone else."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ebrig.config.files import read_text
from ebrig.errors import UsageError
from ebrig.model.options import first_complaint
from ebrig.model.plan import BuildPlan
from ebrig.model.request import BuildRequest
from ebrig.runs.directory import PLAN, REQUEST

_Model = TypeVar("_Model", bound=BaseModel)


def has_plan(run: Path) -> bool:
    return (run / PLAN).is_file() and (run / REQUEST).is_file()


def request(run: Path) -> BuildRequest:
    return read(BuildRequest, run / REQUEST)


def plan(run: Path) -> BuildPlan:
    return read(BuildPlan, run / PLAN)


def read(model: type[_Model], path: Path) -> _Model:
    try:
        return model.model_validate_json(read_text("file", path))
    except ValidationError as error:
        place, reason = first_complaint(error)
        message = f"{path} is damaged, at {'.'.join(place) or 'its start'}: {reason[:200]}"
        raise UsageError(message, "Get a whole copy of the run, or upgrade ebrig.") from None
