"""A worker's error reaches the launcher only as text, inside the runner's own."""

import re
import traceback

from beam_tfrec import errors
from beam_tfrec.errors import Error, RunError

_OUR_ERROR = re.compile(
    r"^(?:.*: )?beam_tfrec\.errors\.(\w+): ((?:.|\n(?!\n|\[while running))*)", re.MULTILINE
)
_STEP_NOTE = re.compile(r" ?\[while running '.*", re.DOTALL)
# Beam adds its note to an exception's first argument, which for a UnicodeError is the codec's name.
_NOTE_AFTER_A_CODEC = re.compile(r" \[while running '.*?'\](?=' codec)")
_LONGEST_LINE = 1000


class WorkerFailure(Exception):
    """An exception in a worker. Its message is the traceback."""


def as_our_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return type(error)(_STEP_NOTE.sub("", str(error)))
    is_traceback = isinstance(error, WorkerFailure)
    text = str(error) if is_traceback else "".join(traceback.format_exception(error))
    return our_error_in(text) or RunError(
        f"The job failed: {last_line(text)}\nRun the command again with --debug to see the "
        "traceback."
    )


def our_error_in(text: str) -> Error | None:
    for name, message in reversed(_OUR_ERROR.findall(text)):
        kind = getattr(errors, name, None)
        if isinstance(kind, type) and issubclass(kind, Error):
            return kind(_STEP_NOTE.sub("", message).strip())
    return None


def last_line(text: str) -> str:
    """Of a traceback, the line that says what went wrong."""
    without_notes = _STEP_NOTE.sub("", _NOTE_AFTER_A_CODEC.sub("", text))
    lines = [line for line in without_notes.splitlines() if line[:1].strip()]
    return lines[-1][:_LONGEST_LINE] if lines else "the runner gave no reason"
