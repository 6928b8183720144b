"""Names a call of users' code that has not returned, since a hung model looks like a slow job."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from beam_tfrec import events

PATIENCE_SECONDS = 60.0
_LOOKS_IN_THAT_TIME = 20

# By thread: when its call began, and what to say of it.
_calls: dict[int, tuple[float, str]] = {}
_watcher: threading.Thread | None = None
_lock = threading.Lock()


@contextmanager
def watched(description: str) -> Iterator[None]:
    global _watcher
    thread = threading.get_ident()
    with _lock:
        _calls[thread] = time.monotonic(), description
        if not (_watcher and _watcher.is_alive()):
            _watcher = threading.Thread(target=_watch, name="slow calls", daemon=True)
            _watcher.start()
    try:
        yield
    finally:
        _calls.pop(thread, None)


def _watch() -> None:
    """Ends when no call is open, so that a process is not left with a thread."""
    global _watcher
    while True:
        time.sleep(PATIENCE_SECONDS / _LOOKS_IN_THAT_TIME)
        with _lock:
            if not _calls:
                _watcher = None
                return
            overdue = time.monotonic() - PATIENCE_SECONDS
            slow = {thread: call for thread, call in _calls.copy().items() if call[0] < overdue}
            for thread in slow:
                _calls.pop(thread, None)
        for _, description in slow.values():
            message = f"{description}, after {PATIENCE_SECONDS:g} seconds."
            if events.listeners:
                events.emit(events.Notice(message))
            else:
                # On a cluster, the worker's log is all that a person can see.
                logging.getLogger("beam_tfrec").warning(message)
