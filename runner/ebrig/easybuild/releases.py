"""Getting EasyBuild: a release through the user's own pip settings, commits, or a folder of checkouts."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from ebrig.core import settings
from ebrig.core.choices import DEFAULT_EASYBUILD
from ebrig.core.errors import HostError, UsageError, suggestion
from ebrig.core.files.hashing import files_digest, text_digest
from ebrig.core.files.publishing import locked, publishing, scratch_folder
from ebrig.core.files.reading import missing
from ebrig.core.process import Watch, stream
from ebrig.core.progress import Progress
from ebrig.core.request import GitOptions
from ebrig.core.text import moment, timestamp, version_numbers
from ebrig.easybuild.git import BRANCH, COMMIT, Repository

# Each part, and a path that only that part has.
_PARTS = {
    "framework": "easybuild/main.py",
    "easyblocks": "easybuild/easyblocks/generic",
    "easyconfigs": "easybuild/easyconfigs",
}
_DIGEST_FILE = "sha256"
_OLDEST = (4, 2)
_REVISION = rf"(?:{COMMIT}|{BRANCH}(?:@[^,]+)?)"


@dataclass(frozen=True)
class Release:
    version: str
    sha256: str  # of the framework's and the easyblocks' code
    framework: Path
    easyblocks: Path
    easyconfigs: Path | None
    commits: tuple[str, ...] = ()

    def copy_code(self, library: Path) -> None:
        for root in (self.framework, self.easyblocks):
            for path in _code_files(root):
                copy = library / path.relative_to(root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
                copy.chmod(path.stat().st_mode | 0o444 | (0o111 if os.access(path, os.X_OK) else 0))

    def shipped_easyconfigs(self) -> dict[str, str]:
        """From file name to relative path."""
        if not self.easyconfigs:
            return {}
        folders = glob.glob("?/*/", root_dir=self.easyconfigs)
        listed = ((folder, name) for folder in folders for name in os.listdir(f"{self.easyconfigs}/{folder}"))
        return {name: folder + name for folder, name in listed if name.endswith(".eb")}


def is_release(choice: str) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+(\.\w+)*", choice))


def check_choice(choice: str) -> None:
    """Refuse a value of --easybuild that cannot be right, without fetching anything."""
    if choice.startswith("/"):
        _parts_in(Path(choice))
    elif re.fullmatch(rf"{BRANCH}(?:@[^,]+)?|{_REVISION}(?:,{_REVISION}){{1,2}}", choice):
        for date in re.findall(r"@([^,]+)", choice):
            moment(date)
    elif not is_release(choice):
        raise UsageError(
            f"--easybuild: '{choice}' is neither a release nor a folder.",
            f"Give a release such as {DEFAULT_EASYBUILD}, a folder of checkouts, {BRANCH}[@DATE], "
            "or commits as FRAMEWORK,EASYBLOCKS[,EASYCONFIGS].",
        )
    elif version_numbers(choice) < _OLDEST:
        raise UsageError(f"EasyBuild {choice} is too old.", "Use 4.2.0 or later.")


def obtain(options: GitOptions, progress: Progress, watch: Watch) -> Release:
    choice = options.easybuild
    if choice.startswith("/"):
        parts = _parts_in(Path(choice))
        return _release(parts, _code_digest(parts))
    if not is_release(choice):
        return _from_git(options, progress, watch)
    folder = settings.cache_directory(options) / "easybuild" / choice
    if not folder.is_dir():
        with locked(folder, watch.tick):
            if not folder.is_dir():
                progress.phase(f"Fetching EasyBuild {choice}")
                _fetch(choice, folder, settings.proxies(options), watch)
    return _release(_parts_in(folder), (folder / _DIGEST_FILE).read_text())


def _from_git(options: GitOptions, progress: Progress, watch: Watch) -> Release:
    revisions = options.easybuild.split(",") if "," in options.easybuild else [options.easybuild] * 3
    parts, commits = {}, []
    dates: list[datetime] = []
    for number, part in enumerate(_PARTS):
        repository = Repository(part, options, watch)
        # Checkouts are usually pulled together.
        revision = revisions[number] if revisions[number:] else f"{BRANCH}@{timestamp(max(dates))}"
        parts[part] = folder = settings.cache_directory(options) / "easybuild" / f"{part}-{revision}"
        if not folder.is_dir() or len(revisions) < len(_PARTS):
            progress.phase(f"Fetching {repository.name} at {revision}")
            revision = repository.commit(revision)
            dates.append(repository.date_of(revision))
            parts[part] = folder = folder.with_name(f"{part}-{revision}")
            with locked(folder, watch.tick):
                if not folder.is_dir():
                    with publishing(folder) as draft:
                        repository.export(revision, [], draft)
        if not (folder / _PARTS[part]).exists():
            raise UsageError(f"{repository.name} has no {_PARTS[part]} at {revision}.", "Check the commit.")
        commits.append(revision)
    return replace(_release(parts, text_digest(*commits[:2])), commits=tuple(commits))


def _fetch(version: str, folder: Path, proxies: Mapping[str, str], watch: Watch) -> None:
    def fetch_part(part: str) -> None:
        package, output = f"easybuild-{part}", bytearray()
        quiet = Watch(output.extend, watch.tick)  # pip prints the index's address, which may hold a password
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", f"--dest={downloads}"]
        download += ["--disable-pip-version-check", f"--no-binary={package}", f"{package}=={version}"]
        if stream(download, quiet, env={**os.environ, **proxies}):
            raise _not_fetched(version, output.decode(errors="replace"))
        (draft / part).mkdir()
        archive = next(downloads.glob(f"easybuild?{part}-*"))
        unpack = ["tar", "--extract", "--no-same-owner", "--strip-components=1", f"--file={archive}"]
        if stream(unpack, quiet, cwd=draft / part):
            raise _not_fetched(version, output.decode(errors="replace"))

    with publishing(folder) as draft, scratch_folder(folder.parent) as downloads:
        # Side by side, as pip spends seconds on each one's metadata.
        with ThreadPoolExecutor(len(_PARTS)) as pool:
            list(pool.map(fetch_part, _PARTS))
        (draft / _DIGEST_FILE).write_text(_code_digest(_parts_in(draft)))


def _not_fetched(version: str, output: str) -> Exception:
    if offered := re.search(r"\(from versions: (\d[^)]*)\)", output):
        versions = offered[1].split(", ")
        same_series = [each for each in versions if each.startswith(version.rpartition(".")[0] + ".")]
        completions = [each for each in versions if each.startswith(version + ".")]
        likely = (completions or same_series)[-1:] or versions
        remedy = suggestion(version, likely) or f"The newest is {versions[-1]}."
        if "easybuild" in output[: offered.start()].rpartition("requirement")[2]:
            return UsageError(f"Unknown EasyBuild release '{version}'.", remedy)
    errors = [line for line in output.splitlines() if line.startswith(("ERROR", "tar:"))]
    return HostError(
        f"Could not fetch EasyBuild {version} with pip.",
        "Check pip's index and proxy settings, or give --easybuild a folder of checkouts.",
        errors[-5:],
        kind="download",
    )


def _parts_in(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise missing("folder of EasyBuild checkouts", folder)
    parts = {}
    for part, mark in _PARTS.items():
        found = sorted(child for child in folder.iterdir() if (child / mark).exists())
        if len(found) > 1 or (not found and part != "easyconfigs"):
            raise UsageError(
                f"{folder} holds {len(found) or 'no'} checkouts of easybuild-{part}.",
                "It needs one each of easybuild-framework and easybuild-easyblocks, "
                "and may have one of easybuild-easyconfigs.",
            )
        if found:
            parts[part] = found[0]
    return parts


def _release(parts: dict[str, Path], sha256: str) -> Release:
    source = (parts["framework"] / "easybuild/tools/version.py").read_text(errors="replace")
    version = re.search(r"""^VERSION = LooseVersion\(['"](\d.*?)['"]\)""", source, re.MULTILINE)
    if not version:
        raise UsageError(f"{parts['framework']} states no version in easybuild/tools/version.py.")
    easyconfigs = parts["easyconfigs"] / _PARTS["easyconfigs"] if "easyconfigs" in parts else None
    return Release(version[1], sha256, parts["framework"], parts["easyblocks"], easyconfigs)


def _code_files(root: Path) -> list[Path]:
    paths = [*root.glob("easybuild/**/*"), *root.glob("etc/*")]
    return [path for path in paths if path.suffix not in (".pyc", ".pyo") and path.is_file()]


def _code_digest(parts: dict[str, Path]) -> str:
    roots = [parts["framework"], parts["easyblocks"]]
    return text_digest(*(files_digest(root, _code_files(root)) for root in roots))
