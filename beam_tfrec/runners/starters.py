"""The two ways to start a local worker's process: by a fork, or as a new program.

A new program needs about a second of CPU to import Beam. So, where forking is safe, one process
imports it, runs no users' code and starts no thread, and forks each worker when it is first needed.
"""

import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import NoReturn, Protocol

from beam_tfrec.errors import RunError
from beam_tfrec.runners import worker

Serve = Callable[[int, int, str], NoReturn]
"""The whole life of a child, given its end of a pipe, its parent's id and the scratch folder."""

_USED_BY_MOST_WORKERS = ("beam_tfrec.transforms.job", "beam_tfrec.manifest.find")
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from {module} import {name}; {name}(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)


class Starter(Protocol):
    """Starts and stops workers. A worker's id is its own until `wait` has returned for it."""

    def start(self, theirs: Connection) -> int:
        """Starts a worker on this end of a pipe, and returns the id of its process."""

    def kill(self, pid: int) -> None:
        """Tells a worker to end, and does not wait for it."""

    def wait(self, pid: int) -> int:
        """Returns a worker's exit status, or minus the number of the signal that ended it."""

    def close(self) -> None:
        """Ends any process of the starter's own."""


class Spawner:
    """Starts each child as a new program."""

    def __init__(self, folder: str, serve: Serve = worker.serve) -> None:
        self._folder = folder
        self._program = _PROGRAM.format(module=serve.__module__, name=serve.__name__)
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, theirs: Connection) -> int:
        arguments = [str(theirs.fileno()), str(os.getpid()), self._folder]
        command = [sys.executable, "-c", self._program, *arguments, *map(os.path.abspath, sys.path)]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._children[child.pid] = child
        return child.pid

    def kill(self, pid: int) -> None:
        self._children[pid].kill()

    def wait(self, pid: int) -> int:
        return self._children.pop(pid).wait()

    def close(self) -> None:
        for pid in list(self._children):
            self.kill(pid)
            self.wait(pid)


class Forker:
    """Has one child, which forks the workers. The launcher cannot, once it has threads."""

    def __init__(self, folder: str, may_fork_now: bool) -> None:
        """With `may_fork_now`, the child is itself a fork, and so imports nothing."""
        self._connection, theirs = Pipe()
        self._lock = threading.Lock()
        self._spawner = Spawner(folder, serve_forks)
        self._forked = None
        with theirs:
            if may_fork_now:
                self._forked = _fork(serve_forks, theirs.fileno(), self._connection, folder)
            else:
                self._spawner.start(theirs)

    def start(self, theirs: Connection) -> int:
        try:
            return self._ask("start", theirs.fileno())
        except (EOFError, OSError):
            raise RunError(
                "No worker can be started. The machine may be out of memory or of processes: "
                "try fewer --workers."
            ) from None

    def kill(self, pid: int) -> None:
        # If the child has died, its workers leave by themselves.
        with suppress(EOFError, OSError):
            self._ask("kill", pid)

    def wait(self, pid: int) -> int:
        with suppress(EOFError, OSError):
            return self._ask("wait", pid)
        return -signal.SIGKILL

    def close(self) -> None:
        self._spawner.close()
        if self._forked:
            os.kill(self._forked, signal.SIGKILL)
            os.waitpid(self._forked, 0)
        self._connection.close()

    def _ask(self, request: str, number: int) -> int:
        with self._lock:
            self._connection.send((request, number))
            if request == "start":
                send_handle(self._connection, number, 0)
            answer: int = self._connection.recv()
            return answer


def serve_forks(descriptor: int, parent: int, folder: str) -> NoReturn:
    """The life of the Forker's child: it answers the launcher's requests."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    connection = Connection(descriptor)
    try:
        # This runs while the launcher builds the graph, and spares every worker the same imports.
        for module in _USED_BY_MOST_WORKERS:
            importlib.import_module(module)
        while True:
            request, pid = connection.recv()
            connection.send(_answer(request, pid, connection, folder))
    except (EOFError, ConnectionError):
        worker.leave_with_parent(parent, folder)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _answer(request: str, pid: int, connection: Connection, folder: str) -> int:
    if request == "start":
        descriptor = recv_handle(connection)
        pid = _fork(worker.serve, descriptor, connection, folder)
        os.close(descriptor)
    elif request == "kill":
        os.kill(pid, signal.SIGKILL)
    else:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return pid


def _fork(serve: Serve, descriptor: int, parents_end: Connection, folder: str) -> int:
    parent = os.getpid()
    sys.stdout.flush()
    sys.stderr.flush()
    # The child's collections would otherwise write to, and so copy, every page of objects.
    gc.freeze()
    if (pid := os.fork()) == 0:
        parents_end.close()
        serve(descriptor, parent, folder)
    return pid
