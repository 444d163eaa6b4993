import functools
import http.server
import os
import shutil
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import loopback_slurm
from tests.support import testbed
from tests.support.projects import Project
from tests.support.rigs import RIGS, Rig

_rig = functools.cache(Rig)


@pytest.fixture(scope="session", autouse=True)
def _testbed():
    if os.getuid() or not (testbed.TESTBED / "docker.sock").exists():
        # In CI a missing engine must not look like a pass.
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("The engines are not set up: run these tests through scripts/test.")


@pytest.fixture
def folder():
    """Like tmp_path, which the ordinary user cannot enter."""
    (testbed.TESTBED / "tmp").mkdir(exist_ok=True)
    path = Path(tempfile.mkdtemp(dir=testbed.TESTBED / "tmp"))
    path.chmod(0o755)
    yield path
    if not os.environ.get("KEEP_TEST_FOLDERS"):
        shutil.rmtree(path)


@pytest.fixture
def project(folder):
    """For what does not depend on the engine: Docker, run by an ordinary user."""
    return Project(folder, _rig("docker"))


# Root's Podman differs from the others only in its user, which tests/system/engines/test_root.py covers.
@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name == "podman-root")) for name in RIGS]
)
def any_project(request, folder):
    return Project(folder, _rig(request.param))


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "docker")) for name in RIGS])
def some_project(request, folder):
    """For what differs little between engines. The others run under --slow."""
    return Project(folder, _rig(request.param))


@pytest.fixture
def cluster_project(folder):
    return Project(folder, _rig("apptainer"))


@pytest.fixture
def start_slurm(cluster_project):
    """A function that starts a cluster for that project's user."""
    with ExitStack() as running:

        def start(**shape):
            folder = Path(running.enter_context(tempfile.TemporaryDirectory(dir=testbed.TESTBED / "tmp")))
            folder.chmod(0o755)
            cluster = running.enter_context(loopback_slurm.running(folder, **shape))
            cluster_project.rig.environment |= cluster.environment
            return cluster

        yield start


@pytest.fixture(params=[pytest.param("4.9.4", marks=pytest.mark.slow), "5.4.1"])
def release(request):
    return request.param


@pytest.fixture(params=["4.9.4", "5.4.1"])
def each_release(request):
    """For what the two do differently, which CI must see under both."""
    return request.param


@pytest.fixture
def web(folder):
    """A loopback server for the project's www folder. `requests` lists what it was asked for."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", requests
        yield server
        server.shutdown()
