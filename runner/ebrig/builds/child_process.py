"""A build in a process of its own. A run sets the umask and catches signals, and both belong to a process."""

import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from ebrig.builds.command import build_and_report
from ebrig.core.errors import EbrigError, HostError, Interrupted, as_host_error
from ebrig.core.progress import Progress
from ebrig.core.report import ImageInfo, Report
from ebrig.core.request import BuildRequest

_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
)


class ChildBuild:
    """Making one starts it. However it is stopped, it ends with its report."""

    def __init__(self, request: BuildRequest, earlier_image: ImageInfo | None = None) -> None:
        (request_in, request_out), (answer_in, answer_out) = os.pipe(), os.pipe()
        self._requests, self._answers = os.fdopen(request_out, "wb"), os.fdopen(answer_in, "rb")
        try:
            command = [sys.executable, "-c", _PROGRAM, str(request_in), str(answer_out), *sys.path]
            self._child = subprocess.Popen(command, pass_fds=(request_in, answer_out))
        finally:
            os.close(request_in)
            os.close(answer_out)
        pickle.dump((request, earlier_image), self._requests)
        self._requests.flush()

    def has_ended(self) -> bool:
        return bool(select.select([self._answers], [], [], 0)[0])

    def result(self) -> Report:
        """Waits for it. Ctrl-C stops the build, and is raised again once the report is written."""
        try:
            pickled = self._answers.read()
        except BaseException:
            self.stop(signal.SIGINT)
            raise
        self._close()
        if not pickled:
            code = self._child.returncode
            raise HostError(f"The process of the build ended with code {code}, without a result.")
        answer: Report | EbrigError = pickle.loads(pickled)
        if isinstance(answer, EbrigError):
            raise answer
        return answer

    def stop(self, signal_number: int) -> None:
        try:
            self._child.send_signal(signal_number)
            self._answers.read()
        finally:
            self._close()

    def _close(self) -> None:
        self._answers.close()  # after a second Ctrl-C, the child must not wait for a reader
        self._child.wait()
        self._requests.close()


def serve(request_in: int, answer_out: int) -> None:
    for descriptor in (request_in, answer_out):
        os.set_inheritable(descriptor, False)
    with open(request_in, "rb", closefd=False) as requests:
        request, earlier_image = pickle.load(requests)
    threading.Thread(target=_stop_with_the_caller, args=[request_in], daemon=True).start()
    answer: Report | EbrigError
    try:
        answer = build_and_report(request.replace(earlier_image=earlier_image), Progress())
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
