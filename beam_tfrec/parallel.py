"""Maps that work ahead in threads, yet yield in order and in bounded memory."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

FETCH_THREADS = 32
AHEAD_BYTES = 64 << 20
_UNKNOWN_WEIGHT = AHEAD_BYTES // 3
# Three slow calls in a row show that storage is slow, and so does one that is very slow.
_SLOW_SECONDS, _VERY_SLOW_SECONDS = 0.0015, 0.02
# After so many calls, only one in so many is timed: a clock is slow beside a cached file.
_ALWAYS_TIMED = 16


def map_ahead(
    function: Callable[[T], R],
    inputs: Iterable[T],
    threads: int,
    weigh: Callable[[R], int] = lambda _: 0,
    first_weight: int = _UNKNOWN_WEIGHT,
) -> Iterator[R]:
    """`map`, with as many calls under way as AHEAD_BYTES holds of the heaviest recent result.

    Until there is a result, each is taken to weigh `first_weight`.
    """

    def window_for(weight: int) -> int:
        return max(1, min(2 * threads, AHEAD_BYTES // (weight + 1)))

    if threads <= 1:
        # Not `map`, which would take a StopIteration from the function for the end.
        yield from (function(value) for value in inputs)
        return
    pending: deque[Future[R]] = deque()
    weights: deque[int] = deque(maxlen=8 * threads)
    window = window_for(first_weight)
    pool = ThreadPoolExecutor(threads)
    try:
        for value in inputs:
            pending.append(pool.submit(copy_context().run, function, value))
            while len(pending) >= window:
                result = pending.popleft().result()
                weights.append(weigh(result))
                window = window_for(max(weights))
                yield result
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def fetch_ahead(
    fetch: Callable[[T], R], inputs: Iterable[T], weigh: Callable[[R], int] = lambda _: 0
) -> Iterator[R]:
    """`map` for calls to storage, which turns to threads once storage proves slow.

    Threads hide the latency of object stores and network disks, and only slow a local disk down.
    """
    remaining = iter(inputs)
    slow_in_a_row = 0
    for number, value in enumerate(remaining):
        if number > _ALWAYS_TIMED and number % _ALWAYS_TIMED and not slow_in_a_row:
            yield fetch(value)
            continue
        started = time.perf_counter()
        result = fetch(value)
        seconds, weight = time.perf_counter() - started, weigh(result)
        slow_in_a_row = slow_in_a_row + 1 if seconds > _SLOW_SECONDS else 0
        yield result
        if slow_in_a_row == 3 or seconds > _VERY_SLOW_SECONDS:
            # A failed fetch weighs nothing, and says nothing of the next.
            yield from map_ahead(fetch, remaining, FETCH_THREADS, weigh, weight or _UNKNOWN_WEIGHT)


def runs_of(values: Iterable[T], weigh: Callable[[T], int] = lambda _: 0) -> Iterator[list[T]]:
    """The values, a hundred or two megabytes at a time. An error comes after those before it.

    Running one step over many values keeps its code in the CPU's caches, which on tiny images is
    much of the cost.
    """
    run: list[T] = []
    weight = 0
    try:
        for value in values:
            run.append(value)
            weight += weigh(value)
            if len(run) == 100 or weight > 1 << 21:
                yield run
                run, weight = [], 0
    except Exception:
        yield run
        raise
    if run:
        yield run


def in_runs(values: Iterable[T], weigh: Callable[[T], int] = lambda _: 0) -> Iterator[T]:
    """The same values, drawn a run at a time."""
    return itertools.chain.from_iterable(runs_of(values, weigh))
