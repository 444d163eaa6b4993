"""Whole runs as jobs of this host, for a caller that waits for their reports."""

import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ebrig.core.errors import HostError, Interrupted
from ebrig.core.files.ownership import clear_abandoned
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.request import BuildRequest
from ebrig.jobs import dispatcher, following
from ebrig.jobs.following import Follower
from ebrig.jobs.graph import GraphRecord, JobGraph
from ebrig.jobs.job import Job, JobResult
from ebrig.reports import stored


@contextmanager
def running(requests: Mapping[str, BuildRequest], at_once: int = 1) -> Iterator[Follower]:
    """They start when they are followed. However the block is left, those that run end with their reports."""
    clear_abandoned(parent := Path(tempfile.gettempdir()))
    with scratch_folder(parent) as scratch:
        record = GraphRecord(executor="local", logs=scratch, jobs_at_once=at_once)
        graph = JobGraph.create(scratch / "graph", record)
        dispatcher.add(graph, [Job(name=name, request=each) for name, each in requests.items()], lambda: None)
        follower, number = Follower(graph, Progress()), signal.SIGTERM
        try:
            yield follower
        except KeyboardInterrupt:
            number = signal.SIGINT
            raise
        finally:
            following.cancel([follower], Interrupted(number), Progress())


def report_of(follower: Follower, name: str) -> Report:
    """Raises what kept that run from having one."""
    if (result := follower.graph.result(name, JobResult)) and result.directory:
        return stored.load(result.directory)
    trouble = follower.ledger.entries[name].trouble
    raise trouble.as_error() if trouble else HostError("The process of the build ended without a result.")
