"""The local worker processes: starts them, gives each bundle to a free one, and outlives them."""

import gc
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from multiprocessing import Pipe

from beam_tfrec import events
from beam_tfrec.errors import RunError
from beam_tfrec.runners import worker
from beam_tfrec.runners.cores import CoreShare
from beam_tfrec.runners.failures import WorkerFailure
from beam_tfrec.runners.internals import Bundle, ReadState, Result, StateRequest
from beam_tfrec.runners.scratch import scratch_folder
from beam_tfrec.runners.worker import Failure

_DEATHS_AT_ONE_TASK = 2
_START = (
    "import sys; sys.path[:] = sys.argv[4:]; from beam_tfrec.runners.worker import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)


class _Process:
    def __init__(self, folder: str, fork: bool) -> None:
        self.connection, theirs = Pipe()
        self.task = "starting"
        self._folder = folder
        self._started: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._lock = threading.Lock()
        arguments = (theirs.fileno(), os.getpid(), folder)
        if not fork:
            command = [
                sys.executable,
                "-c",
                _START,
                *map(str, arguments),
                *map(os.path.abspath, sys.path),
            ]
            self._started = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=arguments[:1]
            )
            self._pid = self._started.pid
        elif pid := os.fork():
            self._pid = pid
        else:
            self.connection.close()
            worker.serve(*arguments)
        theirs.close()

    def kill(self) -> None:
        with self._lock:
            if self._status is None:
                os.kill(self._pid, signal.SIGKILL)

    def stop(self) -> int:
        self.kill()
        with self._lock:
            if self._status is None:
                if self._started:
                    self._status = self._started.wait()
                else:
                    self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            return self._status

    def obituary(self) -> str:
        status = self.stop()
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        hint = " It may have run out of memory: try fewer --workers." if status == -9 else ""
        last_words = ""
        with suppress(OSError), open(os.path.join(self._folder, f"{self._pid}.log"), "rb") as log:
            last_words = log.read()[-300:].decode(errors="replace").strip()
        said = f" Its last output: {last_words}" if last_words else ""
        return f"A worker died ({cause}) while {self.task}.{hint}{said}"


class Pool:
    """The local workers.

    With `fork` they skip their imports, which is safe only in a process with no threads.
    """

    def __init__(self, size: int, fork: bool) -> None:
        self.size = size
        self._cleanup = ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        self._failure: BaseException | None = None
        self._lock = threading.Lock()
        self._deaths: Counter[str] = Counter()
        # Last in, first out: a job of small steps keeps using the worker that is warm.
        self._idle: queue.LifoQueue[_Process] = queue.LifoQueue()
        self._all: list[_Process] = []
        self._share, self._bundles = CoreShare(self._folder), 0
        if fork:
            sys.stdout.flush()
            sys.stderr.flush()
            gc.freeze()
        try:
            for _ in range(size):
                self._idle.put(self._start(fork))
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self._abort(RunError("The build was stopped."))
        self._cleanup.close()

    def run(self, bundle: Bundle, read_state: ReadState) -> Result:
        """Our steps can be repeated, so a bundle whose worker dies goes to a new one."""
        self._count(+1)
        process = self._idle.get()
        try:
            while True:
                try:
                    return self._converse(process, bundle, read_state)
                except (EOFError, OSError):
                    process = self._replace(process)
        except BaseException as failure:
            raise self._abort(failure) from None
        finally:
            self._idle.put(process)
            self._count(-1)

    def _count(self, change: int) -> None:
        """Changes the count of the bundles that run or wait."""
        with self._lock:
            self._bundles += change
            self._share.divide(self.size, self._bundles)

    def _converse(self, process: _Process, bundle: Bundle, read_state: ReadState) -> Result:
        process.task = "reading and sorting rows"
        process.connection.send(bundle)
        while not isinstance(message := process.connection.recv(), Result):
            if isinstance(message, Failure):
                raise WorkerFailure(message.traceback)
            if isinstance(message, StateRequest):
                process.connection.send(read_state(message))
            elif isinstance(message, events.Activity):
                process.task = message.name
            else:
                events.emit(message)
        return message

    def _start(self, fork: bool) -> _Process:
        with self._lock:
            if self._failure:
                raise self._failure
            self._all.append(_Process(self._folder, fork))
            return self._all[-1]

    def _replace(self, dead: _Process) -> _Process:
        if self._failure:
            raise self._failure
        self._deaths[dead.task] += 1
        if self._deaths[dead.task] >= _DEATHS_AT_ONE_TASK:
            raise RunError(f"{dead.obituary()} It was the second to die there.")
        events.emit(events.Notice(f"{dead.obituary()} Trying again."))
        return self._start(fork=False)

    def _abort(self, failure: BaseException) -> BaseException:
        """Stops every worker. The first failure is the one to report."""
        with self._lock:
            self._failure = self._failure or failure
            # All end at once, and only then is each waited for.
            for process in self._all:
                process.kill()
            for process in self._all:
                process.stop()
            return self._failure
