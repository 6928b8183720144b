"""A local worker: Beam's SDK worker in a process of its own, fed through a pipe."""

import contextlib
import ctypes
import gc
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
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import statesampler

from beam_tfrec import events

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Bundle(NamedTuple):
    """Beam's messages cannot be pickled, so they cross the pipe serialized."""

    request: bytes
    descriptor: bytes
    inputs: list[tuple[str, bytes]]


class Result(NamedTuple):
    response: bytes
    outputs: list[tuple[str, bytes]]


class Failure(NamedTuple):
    traceback: str


class StateRequest(NamedTuple):
    key: bytes
    token: bytes | None


def feed(channel: Any, instruction: str, data: list[tuple[str, bytes]]) -> None:
    for transform, encoded in data:
        stream = channel.output_stream(instruction, transform)
        stream.write(encoded)
        stream.close()


def drain(channel: Any, instruction: str) -> list[tuple[str, bytes]]:
    return [(it.transform_id, it.data) for it in channel.input_elements(instruction, None)]


class _Driver:
    """The worker's end of the pipe. To Beam it is the state service, which holds side inputs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, message: Any) -> None:
        with self._lock:
            self._connection.send(message)

    def process_instruction_id(self, _: str) -> Any:
        return contextlib.nullcontext()

    def get_raw(self, key: Any, continuation_token: bytes | None = None) -> Any:
        self.send(StateRequest(key.SerializeToString(), continuation_token))
        return self._connection.recv()

    def done(self) -> None:
        pass


class _NoSampler(statesampler.StateSampler):
    """Keeps metrics, but times no steps: each bundle would wait up to 0.2 s for Beam's timer."""

    def start(self) -> None:
        statesampler.set_current_tracker(self)

    def stop_if_still_running(self) -> None:
        statesampler.set_current_tracker(None)


def serve(descriptor: int, parent: int, folder: str) -> NoReturn:
    try:
        _isolate(parent, folder)
        _serve(Connection(descriptor))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _isolate(parent: int, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = folder
    # What users' code prints still shows. Codecs write to the descriptor, naming no file.
    sys.stdout = sys.stderr = open(os.dup(2), "w", 1, errors="replace")  # noqa: SIM115
    noise = os.open(os.path.join(folder, f"{os.getpid()}.log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(noise, 1)
    os.dup2(noise, 2)
    warnings.filterwarnings("ignore", module="PIL")
    logging.root.handlers.clear()
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    # Rows are many small objects with no cycles.
    gc.set_threshold(100_000, 20, 20)
    with contextlib.suppress(AttributeError):
        # Or glibc gives each image's memory back to the kernel, and faults it in for the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _serve(connection: Connection) -> None:
    statesampler.StateSampler = _NoSampler
    driver = _Driver(connection)
    events.listeners[:] = [driver.send]
    descriptors: dict[str, Any] = {}
    manager = SimpleNamespace(_process_bundle_descriptors=descriptors)
    harness = worker_handlers.EmbeddedWorkerHandler(None, driver, None, manager)
    while True:
        serialized, descriptor, inputs = connection.recv()
        request = api.InstructionRequest.FromString(serialized)
        if (stage := request.process_bundle.process_bundle_descriptor_id) not in descriptors:
            descriptors[stage] = api.ProcessBundleDescriptor.FromString(descriptor)
        feed(harness.data_conn, request.instruction_id, inputs)
        del inputs
        try:
            response = harness.push(request).get().SerializeToString()
        except Exception:
            driver.send(Failure(traceback.format_exc()))
        else:
            driver.send(Result(response, drain(harness.data_conn, request.instruction_id)))
