"""The stack as the default branch of examples/site, built by its split pipeline under gitlab-ci-local."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import loopback_registry
from ebrig.core.report import Report
from ebrig.core.settings.layers import variable_of
from measuring import EBRIG, run
from real_stack.easyconfigs import HOOKS

_EXAMPLE = Path(__file__).parents[2] / "examples/site"
_RUNNERS = 2


def build(files: Iterable[Path], sources: Path, folder: Path) -> int:
    """Returns the exit code. `folder` keeps the registry and the key, so a second run builds what is left."""
    if not shutil.which("gitlab-ci-local"):
        sys.exit("--pipeline needs gitlab-ci-local on PATH. Install it with npm.")
    project, registry, key = folder / "site", folder / "registry", folder / "key"
    registry.mkdir(parents=True, exist_ok=True)
    if not key.exists():
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    settings = {"os": "debian-12", "bootstrap": "true", "network": "host", "offline": "true"}
    settings |= {"sources": str(sources), "sign_key": str(key)}
    with (
        tempfile.TemporaryDirectory(dir=folder) as caches,
        loopback_registry.running(registry) as address,
        _package_registry(folder) as api,
    ):
        _write_project(project, files, Path(caches))
        variables = {variable_of(name): value for name, value in settings.items()} | {
            variable_of("cache_dir"): f"{caches}/plan",
            "CI_COMMIT_BRANCH": "main",
            "CI_DEFAULT_BRANCH": "main",
            "CI_REGISTRY": address,
            "CI_REGISTRY_IMAGE": f"{address}/site/software",
            "CI_API_V4_URL": api,
        }
        started = time.monotonic()
        _run_pipeline(project, variables)
        print(f"The pipeline took {time.monotonic() - started:.0f} s. Its files are in {project}.")
    return _summarise(sorted(project.glob("ebrig-matrix/parts/*/*/report.json")), project)


def _write_project(project: Path, files: Iterable[Path], caches: Path) -> None:
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(_EXAMPLE, project, ignore=shutil.ignore_patterns("easyconfigs"))
    (project / "easyconfigs").mkdir()
    for path in files:
        shutil.copy(path, project / "easyconfigs")
    shutil.copy(HOOKS, project)
    settings = (project / "ebrig.toml").read_text()
    settings = settings.replace("[matrix]\n", f'[matrix]\neb_args = ["--hooks={HOOKS.name}"]\n')
    empty_cache = json.dumps(['export EBRIG_CACHE_DIR="$(mktemp -d -p "$CACHES")"'])
    place = json.dumps(str(caches))
    more = f"before_script = {empty_cache}\nvariables = {{ CACHES = {place} }}\n"
    (project / "ebrig.toml").write_text(settings.replace("[gitlab]\n", f"[gitlab]\n{more}"))
    git: list[str | Path] = [
        "git",
        "-C",
        project,
        "-c",
        "user.name=site",
        "-c",
        "user.email=site@example.org",
    ]
    for command in (["init"], ["add", "."], ["commit", "--message=Add the stack"]):
        run([*git, *command])


def _run_pipeline(project: Path, variables: Mapping[str, str]) -> None:
    # Only variables of the project reach a child pipeline.
    typed = {name: {"type": "variable", "values": {"*": value}} for name, value in variables.items()}
    (project / ".gitlab-ci-local-variables.yml").write_text(json.dumps(typed))
    command = ["gitlab-ci-local", "--shell-isolation", "--force-shell-executor", f"--concurrency={_RUNNERS}"]
    path = os.pathsep.join([str(Path(EBRIG).parent), os.environ["PATH"]])
    # Its exit code ignores the child pipeline, so the reports decide.
    subprocess.run(command, cwd=project, env=os.environ | {"PATH": path}, check=False)


@contextmanager
def _package_registry(folder: Path) -> Iterator[str]:
    """Yields the address of a server that keeps each upload in `folder`."""

    class Uploads(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self) -> None:
            (folder / Path(self.path).name).write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(http.HTTPStatus.NO_CONTENT)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Uploads) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _summarise(parts: Sequence[Path], project: Path) -> int:
    """A job that built more than its own easyconfig has missed the remote cache."""
    most_built = 0
    for path in parts:
        report = Report.model_validate_json(path.read_text())
        built = [each.seconds or 0 for each in report.builds if each.status == "built"]
        pulled = sum(each.status == "cached" for each in report.builds)
        most_built = max(most_built, len(built))
        work = f"pulled {pulled:2}, built {len(built)} in {sum(built):.0f} s"
        print(f"{path.parent.name:40} {report.status:8} {work}")
    merged = project / "ebrig-matrix/matrix.json"
    has_passed = merged.exists() and json.loads(merged.read_text())["status"] == "success"
    return int(not has_passed or most_built > 1)
