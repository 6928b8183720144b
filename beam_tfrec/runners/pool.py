"""The local worker processes: starts them, gives each bundle to a free one, and outlives them."""

import os
import queue
import signal
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from multiprocessing import Pipe

from beam_tfrec import events
from beam_tfrec.errors import RunError
from beam_tfrec.runners.failures import WorkerFailure
from beam_tfrec.runners.internals import Bundle, ReadState, Result, StateRequest
from beam_tfrec.runners.scratch import scratch_folder
from beam_tfrec.runners.starters import Forker, Spawner, Starter
from beam_tfrec.runners.worker import Failure

_DEATHS_AT_ONE_TASK = 2


class _Process:
    def __init__(self, starter: Starter, folder: str) -> None:
        self.connection, theirs = Pipe()
        self.task = "starting"
        self._starter, self._folder = starter, folder
        self._status: int | None = None
        self._lock = threading.Lock()
        with theirs:
            self._pid = starter.start(theirs)

    def kill(self) -> None:
        with self._lock:
            if self._status is None:
                self._starter.kill(self._pid)

    def stop(self) -> int:
        self.kill()
        with self._lock:
            if self._status is None:
                self._status = self._starter.wait(self._pid)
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
    """Up to `size` local workers. A worker starts when a bundle finds none that is free."""

    def __init__(self, size: int, may_fork_now: bool) -> None:
        """`may_fork_now` says that this process has no threads, and has run no users' code."""
        self.size = size
        self._cleanup = ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        self._failure: BaseException | None = None
        self._lock = threading.Lock()
        self._deaths: Counter[str] = Counter()
        # Last in, first out: a job of small steps keeps using the worker that is warm. None is
        # the place of a worker that has not started.
        self._idle: queue.LifoQueue[_Process | None] = queue.LifoQueue()
        self._all: list[_Process] = []
        # On macOS, system libraries that HTTP clients call can crash a forked child.
        forks = sys.platform == "linux"
        try:
            self._starter = Forker(self._folder, may_fork_now) if forks else Spawner(self._folder)
            self._cleanup.callback(self._starter.close)
            # A new program starts so slowly that it must do so ahead of its first bundle.
            for _ in range(size):
                self._idle.put(None if forks else self._start())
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
        process = self._idle.get()
        try:
            process = process or self._start()
            while True:
                try:
                    return self._converse(process, bundle, read_state)
                except (EOFError, OSError):
                    process = self._replace(process)
        except BaseException as failure:
            raise self._abort(failure) from None
        finally:
            self._idle.put(process)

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

    def _start(self) -> _Process:
        with self._lock:
            if self._failure:
                raise self._failure
            self._all.append(_Process(self._starter, self._folder))
            return self._all[-1]

    def _replace(self, dead: _Process) -> _Process:
        if self._failure:
            raise self._failure
        self._deaths[dead.task] += 1
        if self._deaths[dead.task] >= _DEATHS_AT_ONE_TASK:
            raise RunError(f"{dead.obituary()} It was the second to die there.")
        events.emit(events.Notice(f"{dead.obituary()} Trying again."))
        return self._start()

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
