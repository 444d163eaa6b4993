"""A user's folder of small easyconfigs, whose steps are shell commands."""

import hashlib
import io
import itertools
import os
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import testbed
from tests.support.processes import wait_until
from tests.support.rigs import Result, Rig

SYSTEM = {"name": "system", "version": "system"}


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"source/{name}")
            member.size, member.mode, member.uid = len(text.encode()), 0o755, 4321
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def sha256(content):
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


class Project:
    def __init__(self, folder, rig):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.rig = rig.with_cache_in(Path(tempfile.mkdtemp(prefix=".cache-", dir=folder)))
        self._runs = itertools.count(1)

    def on_a_new_host(self, rig=None):
        """The same files, and a cache with no builds."""
        other = Project(self.folder, rig or Rig(self.rig.name))
        other._runs = self._runs
        return other

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def easyconfig(self, name, version="1.0", folder=".", extra="", **parameters):
        """Returns its path, relative to the project."""
        defaults = {"easyblock": "Bundle", "name": name, "version": version, "toolchain": SYSTEM}
        parameters = defaults | {"homepage": "https://example.org", "description": "A test."} | parameters
        toolchain = parameters["toolchain"]
        suffix = "" if toolchain == SYSTEM else "-{name}-{version}".format(**toolchain)
        file = f"{folder}/{name}-{version}{suffix}.eb".removeprefix("./")
        self.write(file, "".join(f"{key} = {value!r}\n" for key, value in parameters.items()) + extra)
        return file

    def software(
        self, name, version="1.0", build="", test="", install="", files=None, folder=".", **parameters
    ):
        """An easyconfig with a source beside it. It installs at least a file named `done`."""
        makefile = "all:\n\t@sh -e build.sh\ncheck:\n\t@sh -e test.sh\ninstall:\n\t@sh -e install.sh\n"
        install = f'mkdir -p "$PREFIX"; echo {name} {version} > "$PREFIX/done"\n{install}'
        scripts = {"Makefile": makefile, "build.sh": build, "test.sh": test, "install.sh": install}
        self.write(f"{folder}/{name}-{version}.tar", archive(scripts | (files or {})))
        defaults = {
            "easyblock": "ConfigureMake",
            "sources": [f"{name}-{version}.tar"],
            "skipsteps": ["configure"],
            "runtest": "check",
            "preinstallopts": "PREFIX=%(installdir)s ",
            "sanity_check_paths": {"files": ["done"], "dirs": []},
        }
        return self.easyconfig(name, version, folder, **defaults | parameters)

    def name_the_bases(self, *systems, sources=None):
        """In the site's settings, for commands that choose the system themselves."""
        text = "offline = true\n" + (f'sources = ["{sources}"]\n' if sources else "")
        text += "".join(
            f'[systems.{name}]\nbase_image = "{testbed.root_filesystem(name)}"\n' for name in systems
        )
        self.rig.environment["XDG_CONFIG_DIRS"] = str(self.write(".site/ebrig/ebrig.toml", text).parents[1])

    def command(self, *arguments, system="debian-12", online=False, verb="build"):
        """The arguments of a build into a new run directory, and that directory."""
        out = self.folder / f"run{next(self._runs)}"
        options = ["--os", system, "--base-image", testbed.root_filesystem(system)] if system else []
        self.rig.give(self.folder)
        return [verb, *options, "--out", out, *([] if online else ["--offline"]), *arguments], out

    def build(self, *arguments, system="debian-12", online=False, verb="build", **options):
        command, out = self.command(*arguments, system=system, online=online, verb=verb)
        result = self.rig.ebrig(*command, cwd=self.folder, **options)
        result.directory = out
        return result

    def plan(self, *arguments, **options):
        return self.build("--json", *arguments, verb="plan", **options)

    def reproduce(self, *arguments, **options):
        return self.build("--json", *arguments, verb="reproduce", **options)

    def ebrig(self, *arguments, **options):
        return self.rig.ebrig(*arguments, cwd=self.folder, **options)

    @contextmanager
    def building(self, line, *arguments, step=None, process_options=None, **options):
        """A run that has printed this line. With `step`, it names a build, which has started that step.

        Its `finish()` waits for its result.
        """
        command, out = self.command(*arguments, **options)
        with self.rig.start(self.rig.program, *command, cwd=self.folder, **process_options or {}) as process:

            def finish():
                stdout, stderr = process.communicate(timeout=180)
                return Result(process.returncode, stdout, stderr, out)

            process.finish, process.directory = finish, out
            try:
                assert any(line in printed for printed in process.stderr), process.stdout.read()
                if step:
                    events = out / "events" / f"{line.removesuffix('.eb')}.jsonl"
                    wait_until(lambda: events.exists() and f'"step": "{step}"' in events.read_text(), 60)
                yield process
            finally:
                process.terminate()

    def gate(self):
        """Options that let builds share a folder, and a script that waits until its file `open` is touched.

        That changes no content, so a build that only waits there can be cached.
        """
        for time, name in enumerate(["open", "shut"]):
            os.utime(self.write(f"gate/{name}", ""), (time, time))
        return ["--mount", "gate:/gate:rw"], "until test /gate/open -nt /gate/shut; do sleep 0.1; done"

    def commit(self):
        """Returns the commit."""
        self.write(
            ".git/info/exclude", "/.cache-*\n/.site\n/.gitlab-ci-local*\n/ebrig-matrix\n/pipeline.yml\n"
        )
        self.rig.give(self.folder)
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "--all"], ["commit", "--message=Change"], ["rev-parse", "HEAD"]):
            result = self.rig.run(*git, *words, cwd=self.folder)
            assert result.code == 0, result
        return result.stdout.strip()
