"""Everything that a program can rely on: commands, flags, settings, Python names and JSON fields.

Run it to record what is new: python -m tests.support.interface > tests/fixtures/interface.txt
"""

import inspect

from pydantic import TypeAdapter
from typer.main import get_command

import ebrig
from ebrig.builds.plan_summary import PlanSummary
from ebrig.bundle.comparison import BundleComparison
from ebrig.bundle.export.exporting import Exported
from ebrig.bundle.install.installing import Installed
from ebrig.bundle.manifest import Manifest
from ebrig.bundle.verify.results import Verification
from ebrig.cli import app
from ebrig.core.report import Report
from ebrig.core.request import SETTING_NAMES
from ebrig.images.catalog.entry import OperatingSystem
from ebrig.isolate.result import Isolation
from ebrig.jobs.settings import JobTable
from ebrig.matrix.ci.job_settings import GitHubJob, GitLabJob
from ebrig.matrix.report import MatrixReport
from ebrig.reproduce.comparing import Compared
from ebrig.reproduce.result import Reproduction

DOCUMENTS = {
    "report": Report,
    "plan": PlanSummary,
    "isolation": Isolation,
    "reproduce": Reproduction,
    "compare": Compared,
    "matrix": MatrixReport,
    "export": Exported,
    "manifest": Manifest,
    "compare-bundles": BundleComparison,
    "verification": Verification,
    "install": Installed,
}


def offered():
    lines = set(_commands(get_command(app), "ebrig"))
    lines |= {f"setting {name}" for name in SETTING_NAMES}
    for table, model in {
        "systems": OperatingSystem,
        "slurm": JobTable,
        "gitlab": GitLabJob,
        "github": GitHubJob,
    }.items():
        lines |= {f"setting {table}.{name}" for name in model.model_fields}
    for name in ebrig.__all__:
        value = getattr(ebrig, name)
        parameters = inspect.signature(value).parameters if inspect.isfunction(value) else []
        lines |= {f"python {name}", *(f"python {name}({each})" for each in parameters)}
    for name, model in DOCUMENTS.items():
        schema = TypeAdapter(model).json_schema(mode="serialization")
        lines |= set(_fields(schema, schema.get("$defs", {}), f"json {name}"))
    return lines


def _commands(command, name):
    yield name
    for each in command.params:
        if each.param_type_name == "option":
            yield from (f"{name} {flag}" for flag in [*each.opts, *each.secondary_opts])
    for word, member in getattr(command, "commands", {}).items():
        yield from _commands(member, f"{name} {word}")


def _fields(schema, definitions, path):
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        if reference == "Report":  # it has lines of its own
            return
        schema = definitions[reference]
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(field, definitions, f"{path}.{name}")
    for part in [*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(part, dict):
            yield from _fields(part, definitions, path)


if __name__ == "__main__":
    print("\n".join(sorted(offered())))
