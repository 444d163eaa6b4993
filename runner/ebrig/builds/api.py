"""The functions that Python programs may use."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ebrig.builds import journal
from ebrig.builds.command import build_and_report
from ebrig.core.errors import EbrigError, HostError, Interrupted, as_host_error
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.request import BuildRequest
from ebrig.images.selection import options_with_system
from ebrig.reports import parsing

_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
)


def build(
    *easyconfigs: str | os.PathLike[str],
    eb_args: Iterable[str] = (),
    resume: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Do what `ebrig build` does, silently. Options are named as in ebrig.toml, and beat the settings.

    A failed build is a report, not an exception. Bad input raises EbrigError. Ctrl-C stops the run,
    which writes its report, and then raises KeyboardInterrupt.
    """
    names = tuple(os.fspath(name) for name in easyconfigs)
    request = BuildRequest(easyconfigs=names, eb_args=tuple(eb_args), options=options_with_system(options))
    return _in_child_process(request.replace(resume=Path(resume).absolute() if resume else None))


def parse_reports(text: str) -> list[Report]:
    """Read every EasyBuild test report in a text. Links are not followed."""
    return parsing.parse(text)


def load_report(run: str | os.PathLike[str]) -> Report:
    """Read the report of a run directory, or a report.json."""
    return journal.load_report(Path(run))


def _in_child_process(request: BuildRequest) -> Report:
    """A run sets the umask and catches signals, but not its caller's. It always ends with its report."""
    (request_in, request_out), (answer_in, answer_out) = os.pipe(), os.pipe()
    with open(request_out, "wb") as requests, open(answer_in, "rb") as answers:
        try:
            command = [sys.executable, "-c", _PROGRAM, str(request_in), str(answer_out), *sys.path]
            child = subprocess.Popen(command, pass_fds=(request_in, answer_out))
        finally:
            os.close(request_in)
            os.close(answer_out)
        try:
            pickle.dump(request, requests)
            requests.flush()
            pickled = answers.read()
        except BaseException:
            child.send_signal(signal.SIGINT)
            answers.read()
            raise
        finally:
            answers.close()  # after a second Ctrl-C, the child must not wait for a reader
            child.wait()
    if not pickled:
        raise HostError(f"The process of the build ended with code {child.returncode}, without a result.")
    answer: Report | EbrigError = pickle.loads(pickled)
    if isinstance(answer, EbrigError):
        raise answer
    return answer


def serve(request_in: int, answer_out: int) -> None:
    for descriptor in (request_in, answer_out):
        os.set_inheritable(descriptor, False)
    with open(request_in, "rb", closefd=False) as requests:
        request = pickle.load(requests)
    threading.Thread(target=_stop_with_the_caller, args=[request_in], daemon=True).start()
    answer: Report | EbrigError
    try:
        answer = build_and_report(request, Progress())
    except KeyboardInterrupt:  # before the run had begun
        answer = Interrupted(signal.SIGINT)
    except Exception as error:
        answer = error if isinstance(error, EbrigError) else as_host_error(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(BrokenPipeError), open(answer_out, "wb") as answers:
        pickle.dump(answer, answers)


def _stop_with_the_caller(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
