"""What an installation does to each of its modules."""

from dataclasses import dataclass, field

from ebrig.bundle.install.survey import Survey
from ebrig.bundle.manifest import Manifest
from ebrig.bundle.modulefiles import LUA, is_packed


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)  # whole, or the files that were missing
    replaced: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def changes_in(survey: Survey, manifest: Manifest) -> Changes:
    changes = Changes()
    missing, different = (
        {manifest.installation_of(path) or path.removesuffix(LUA) for path in paths}
        for paths in (survey.missing, survey.different)
    )
    for each in manifest.software:
        module_file = manifest.relative(each.module_file)
        own = {manifest.place_of(each), module_file}
        if not is_packed(manifest, each):  # an alias
            own.add(f"{module_file.rpartition('/')[0]}/.modulerc")
        names = changes.replaced if own & different else changes.added if own & missing else changes.left
        names.append(each.module)
    return changes


def newly_recorded(survey: Survey, manifest: Manifest, changes: Changes) -> list[str]:
    """Of the modules that are left, those that the bundle says were built in another way."""
    places = {each.module: manifest.place_of(each) for each in manifest.software}
    return [
        name
        for name in changes.left
        if (new := survey.updated_records.get(places[name]))
        and new != survey.records[places[name]].model_copy(update={"modules": new.modules})
    ]
