"""One of EasyBuild's three repositories, mirrored in the cache directory as far as it is needed."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath

from ebrig.core.errors import GitError, HostError, UsageError
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.publishing import locked, publishing, scratch_folder
from ebrig.core.process import Watch, capture, stream
from ebrig.core.request import GitOptions
from ebrig.core.settings import cache_directory, proxies
from ebrig.core.text import moment

COMMIT = r"[0-9a-f]{7,40}"
BRANCH = "develop"
# A repository's own attributes must not change what comes out of it.
_ATTRIBUTES = "* -export-ignore -export-subst -text -ident -filter\n"
_ABSENT = ("couldn't find remote ref", "not our ref", "unadvertised object")
_PATIENCE_SECONDS = 10
# Whatever the user has configured.
_INDEX_SETTINGS = "ignoreStat=false fsmonitor=false splitIndex=false sparseCheckout=false checkStat=default"
_PLAIN_INDEX = [word for setting in _INDEX_SETTINGS.split() for word in ("-c", f"core.{setting}")]


class Repository:
    def __init__(self, part: str, options: GitOptions, watch: Watch) -> None:
        """`part` is framework, easyblocks or easyconfigs."""
        self.name = f"easybuild-{part}"
        home = options.git_mirror or f"{options.github_url}/{options.github_account}"
        self._url = f"{home.rstrip('/')}/{self.name}"
        # git refuses a repository of another user, as in a shared cache.
        self._folder = cache_directory(options) / "git" / f"{part}-{text_digest(self._url)[:8]}-{os.getuid()}"
        self._watch, self._is_fetched = watch, options.fetched_since is not None
        self._environment = {**os.environ, **proxies(options), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        self.fetched = {ref: commit for name, ref, commit in options.fetched_refs if name == part}

    def is_reachable(self) -> bool:
        return bool(self.peek(f"refs/heads/{BRANCH}"))

    def peek(self, ref: str) -> str | None:
        """The commit that a ref has now, without fetching it. None if that cannot be learnt quickly."""
        try:
            answer = capture(["git", "ls-remote", "--", self._url, ref], self._environment, _PATIENCE_SECONDS)
        except (subprocess.TimeoutExpired, FileNotFoundError):
            return None
        found = re.search(rf"^(\w+)\t{re.escape(ref)}$", answer.stdout, re.MULTILINE)
        return found[1] if found else None

    def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        answer = capture(self._command(*arguments), self._environment)
        return None if answer.returncode else answer.stdout.rstrip("\n")

    def fetch(self, ref: str) -> str | None:
        """The commit that a ref has now, or None if there is no such ref."""
        if ref not in self.fetched:
            local = f"refs/ebrig/{ref.removeprefix('refs/')}"
            self.fetched[ref] = self._known(local) if self._download(f"+{ref}:{local}") else None
        return self.fetched[ref]

    def fetch_pull_requests(self, numbers: Sequence[int]) -> None:
        """With one request, so all are as they were at one moment."""
        refs = [f"pull/{number}/" for number in numbers]
        if self._download(*(f"+refs/{ref}*:refs/ebrig/{ref}*" for ref in refs)):
            listed = self.ask("for-each-ref", "--format=%(refname) %(objectname)", "refs/ebrig/pull/") or ""
            commits = dict(line.split() for line in listed.splitlines())
            for name in (f"{ref}{kind}" for ref in refs for kind in ("head", "merge")):
                self.fetched[f"refs/{name}"] = commits.get(f"refs/ebrig/{name}")

    def develop(self) -> str:
        if commit := self.fetch(f"refs/heads/{BRANCH}") or self.fetch("HEAD"):
            return commit
        raise UsageError(f"{self.name} has no {BRANCH} branch.", "Check the setting git_mirror.")

    def commit(self, revision: str) -> str:
        """From a commit's hash, `develop` or `develop@DATE`."""
        if not re.fullmatch(COMMIT, revision):
            date = revision.partition("@")[2]
            return self.as_of(self.develop(), moment(date)) if date else self.develop()
        # A server gives out a commit only by its whole hash.
        found = self._known(revision) or (len(revision) == 40 and self.fetch(revision))
        if not found and self._download("+refs/heads/*:refs/ebrig/heads/*"):
            found = self._known(revision)
        if not found:
            raise UsageError(f"{self.name} has no commit {revision}.", "Check it, and give the whole hash.")
        return found

    def as_of(self, tip: str, when: datetime) -> str:
        found = self.ask("rev-list", "-1", "--first-parent", f"--min-age={when.timestamp():.0f}", tip)
        if not found:
            raise UsageError(f"{self.name} has no commit from before {when:%Y-%m-%d}.", "Check the date.")
        return found

    def date_of(self, commit: str) -> datetime:
        return moment(str(self.ask("show", "--no-patch", "--format=%cI", commit)))

    def files(self, commit: str, folder: str) -> list[str]:
        return (self.ask("ls-tree", "-r", "-z", "--name-only", commit, "--", folder) or "").split("\0")[:-1]

    def differing(self, commit: str, folder: str, copy: Path) -> list[str]:
        """The files below a commit's folder that a copy of some other version lacks, or has otherwise."""
        # With the index of the last comparison, git reads only the files that have changed since.
        kept = self._folder / "index"
        with scratch_folder(self._folder.parent) as scratch:
            with suppress(FileNotFoundError):
                shutil.copy2(kept, scratch / "index")
            environment = self._environment | {
                "GIT_INDEX_FILE": f"{scratch}/index",
                "GIT_WORK_TREE": str(copy),
            }
            for words in (
                ["read-tree", "--reset", f"{commit}:{folder}"],
                ["update-index", "-q", "--ignore-missing", "--refresh"],
                ["diff-files", "-z", "--name-only"],
            ):
                answer = capture(self._command("-C", str(copy), *_PLAIN_INDEX, *words), environment)
                if answer.returncode:
                    raise GitError(f"git could not compare {self.name} with {copy}.", "", [answer.stderr])
            os.replace(scratch / "index", kept)
        return answer.stdout.split("\0")[:-1]

    def export(self, commit: str, paths: Sequence[str], destination: Path, below: str = "") -> None:
        """Regular files only, since a stranger's link could name any file of this host."""
        destination.mkdir(parents=True, exist_ok=True)
        with scratch_folder(self._folder.parent) as scratch:
            if self.ask("archive", f"--output={scratch}/files.tar", commit, "--", *paths) is None:
                raise GitError(f"git could not read {', '.join(paths[:3])} in {self.name} at {commit}.")
            with tarfile.open(scratch / "files.tar") as archive:
                for member in archive:
                    name = PurePosixPath(member.name)
                    if member.isfile() and name.is_relative_to(below) and ".." not in name.parts:
                        copy = destination / name.relative_to(below)
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        with archive.extractfile(member) as content:  # type: ignore[union-attr]
                            copy.write_bytes(content.read())
                        if member.mode & 0o100:
                            copy.chmod(0o755)

    def _known(self, name: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")

    def _command(self, *arguments: str) -> list[str]:
        if not shutil.which("git"):
            raise HostError("Pull requests and commits are fetched with git.", "Install git.")
        if not self._folder.is_dir():
            with locked(self._folder, self._watch.tick):
                self._create()
        return ["git", "--literal-pathspecs", f"--git-dir={self._folder}", *arguments]

    def _create(self) -> None:
        if self._folder.is_dir():
            return
        with publishing(self._folder) as draft:
            capture(["git", f"--git-dir={draft}", "init", "--bare", "--template="])
            (draft / "info").mkdir(exist_ok=True)
            (draft / "info" / "attributes").write_text(_ATTRIBUTES)

    def _download(self, *refspecs: str) -> bool:
        if self._is_fetched:
            return True
        output = bytearray()
        command = self._command("fetch", "--quiet", "--no-tags", "--prune", "--", self._url, *refspecs)
        with locked(self._folder, self._watch.tick):
            failed = stream(command, Watch(output.extend, self._watch.tick), env=self._environment)
        said = output.decode(errors="replace")
        if failed and not any(sign in said for sign in _ABSENT):
            remedy = "Check the network and --proxy, or name a mirror with --git-mirror."
            raise GitError(
                f"git could not fetch {self.name}.", remedy, said.splitlines()[-5:], kind="download"
            )
        return not failed
