"""Trying again: how often, how long to wait, and what to say at the end."""

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from beam_tfrec import events
from beam_tfrec.errors import RunError, WriteError
from beam_tfrec.storage import paths
from beam_tfrec.storage.store import Store

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.25
_DOUBLINGS = 7
# About five minutes: a bucket takes minutes to scale up, and the lock's lease lasts fifteen.
THROTTLED_ATTEMPTS = 20
# A client's error may quote an address with a token in it, and errors end up in reports.
_SIGNATURE = re.compile(r"(?:(?<=[?&]sig=)|(?<=[?&]upload_id=))[^&\s]+")


def retried(store: Store, verb: str, path: str, action: Callable[[], T], repeat: bool = True) -> T:
    attempt = 1
    while True:
        try:
            return action()
        except FileNotFoundError:
            raise
        except store.faults as fault:
            store.recover_from(fault)
            if not repeat or not wait_after(store, fault, attempt):
                raise failure(verb, path, fault, store.advice(fault)) from fault
        attempt += 1


def wait_after(store: Store, fault: Exception, attempt: int) -> bool:
    """Waits until the next attempt is due. False, at once, if there is to be none."""
    is_throttled = store.is_throttled(fault)
    attempts = THROTTLED_ATTEMPTS if is_throttled else store.attempts
    if attempt >= attempts or not store.is_transient(fault):
        return False
    seconds = _delay(attempt)
    if is_throttled:
        events.emit(events.Throttled(seconds))
    time.sleep(seconds)
    return True


def back_off(attempt: int) -> None:
    time.sleep(_delay(attempt))


def _delay(attempt: int) -> float:
    return FIRST_BACKOFF_SECONDS * 2.0 ** min(attempt - 1, _DOUBLINGS) * random.uniform(0.5, 1)


def failure(verb: str, path: str, fault: Exception, advice: str = "") -> RunError:
    kind = WriteError if verb == "write" and not paths.scheme(path) else RunError
    cause = " ".join(str(getattr(fault, "strerror", None) or fault).split())
    cause = _SIGNATURE.sub("...", cause)
    if advice:
        cause = f"{cause.rstrip('.')}. {advice}"
    return kind(f"Could not {verb} {path}: {cause}")
