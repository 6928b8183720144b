"""A local worker: Beam's SDK worker in a process of its own, fed through a pipe."""

import contextlib
import ctypes
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn

from beam_tfrec import events
from beam_tfrec.runners.internals import Harness, StateRequest
from beam_tfrec.runners.scratch import remove_abandoned
from beam_tfrec.storage import spill

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Failure(NamedTuple):
    """What a worker sends back when a bundle raises."""

    traceback: str


def serve(descriptor: int, parent: int, folder: str) -> NoReturn:
    try:
        _isolate(parent, folder)
        _serve(Connection(descriptor))
    except (EOFError, ConnectionError):
        leave_with_parent(parent, folder)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def leave_with_parent(parent: int, folder: str) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.2)
    # A launcher that ends in good order stops us first, so this one has left its folders behind.
    remove_abandoned(os.path.dirname(folder))
    os._exit(1)


def _isolate(parent: int, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = folder
    spill.begin(folder)
    # What users' code prints still shows. Codecs write to the descriptor, naming no file.
    sys.stdout = sys.stderr = open(os.dup(2), "w", 1, errors="replace")  # noqa: SIM115
    noise = os.open(os.path.join(folder, f"{os.getpid()}.log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(noise, 1)
    os.dup2(noise, 2)
    warnings.filterwarnings("ignore", module="PIL")
    logging.root.handlers.clear()
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    with contextlib.suppress(AttributeError):
        # Or glibc gives each image's memory back to the kernel, and faults it in for the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    threading.Thread(target=leave_with_parent, args=(parent, folder), daemon=True).start()


def _serve(connection: Connection) -> None:
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    def read_state(request: StateRequest) -> object:
        send(request)
        return connection.recv()

    events.listeners[:] = [send]
    harness = None
    while True:
        bundle = connection.recv()
        try:
            harness = harness or Harness(read_state, bundle.users_options)
            send(harness.run(bundle))
        except Exception:
            send(Failure(traceback.format_exc()))
