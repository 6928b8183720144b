"""Decodes videos in another process, since a damaged one can crash FFmpeg and take its host along.

The helper is started on first use, serves one video after another, and ends with its parent.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from beam_tfrec.errors import Reject, RunError
from beam_tfrec.images.video.reader import Clip, ClipRequest, clips_in

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_LONGEST_SILENCE_SECONDS = 1800
_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve(sys.argv[1])"

_idle: list["_Helper"] = []
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


class _Failure(NamedTuple):
    """An error that is no fault of the video's. It travels as text: not all can be pickled."""

    error: str


class _Helper:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                # Ctrl-C is for the build, which then closes the pipe.
                start_new_session=True,
            )

    def stop(self) -> None:
        self.pipe.close()
        self.process.kill()
        self.process.wait()

    def answers(self, request: ClipRequest) -> Iterator[Clip | Reject]:
        """Yields the helper's answers.

        Raises EOFError or OSError if it has died, and RunError if it has failed.
        """
        self.pipe.send(request)
        while self.pipe.poll(_LONGEST_SILENCE_SECONDS):
            if (answer := self.pipe.recv()) is None:
                return
            if isinstance(answer, _Failure):
                raise RunError(f"The decoder failed on {request.path}: {answer.error}")
            yield answer
        raise RunError(f"The decoder hangs on {request.path}. Remove that video, or try again.")


def clips_of(request: ClipRequest) -> Iterator[Clip]:
    """Yields a video's clips from a helper process, or raises Reject.

    A crash counts only in a new helper, whose memory no other video has hurt.
    """
    with _lock:
        used = _idle.pop() if _idle else None
    helper, given, rejection = used or _Helper(), 0, None
    try:
        while True:
            try:
                for number, answer in enumerate(helper.answers(request)):
                    if isinstance(answer, Reject):
                        rejection = answer
                    elif number == given:
                        given += 1
                        yield answer
                break
            except (EOFError, OSError):
                if helper is not used:
                    raise _why_it_died(helper.process.wait(), request.path) from None
                helper.stop()
                helper = _Helper()
    except BaseException:
        helper.stop()
        raise
    with _lock:
        _idle.append(helper)
    if rejection:
        raise rejection


def _why_it_died(status: int, path: str) -> Exception:
    if -status in _CRASHES:
        return Reject("damaged", "the video crashes the decoder. Replace it or remove its row.")
    if status == -signal.SIGKILL:
        return RunError(f"The decoder of {path} was killed, perhaps for lack of memory.")
    return RunError(f"The decoder of {path} ended with status {status}.")


def serve(descriptor: str) -> None:
    with Connection(int(descriptor)) as pipe:
        try:
            while True:
                for answer in _answers_to(pipe.recv()):
                    pipe.send(answer)
                pipe.send(None)
        except (EOFError, ConnectionError):
            return


def _answers_to(request: ClipRequest) -> Iterator[Clip | Reject | _Failure]:
    try:
        yield from clips_in(request)
    except Reject as reject:
        yield reject
    except Exception as error:
        yield _Failure(f"{type(error).__name__}: {error}")
