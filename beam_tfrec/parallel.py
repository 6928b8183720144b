"""Maps that work ahead in threads, yet yield in order and in bounded memory."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

FETCH_THREADS = 32
AHEAD_BYTES = 64 << 20


def map_ahead(
    function: Callable[[T], R],
    inputs: Iterable[T],
    threads: int,
    weigh: Callable[[R], int] = lambda _: 0,
) -> Iterator[R]:
    """`map`, with as many calls under way as AHEAD_BYTES holds of the heaviest recent result."""
    if threads <= 1:
        yield from map(function, inputs)
        return
    pending: deque[Future[R]] = deque()
    weights: deque[int] = deque(maxlen=8 * threads)
    window = 2
    pool = ThreadPoolExecutor(threads)
    try:
        for value in inputs:
            pending.append(pool.submit(function, value))
            while len(pending) >= window:
                result = pending.popleft().result()
                weights.append(weigh(result))
                window = max(1, min(2 * threads, AHEAD_BYTES // (max(weights) + 1)))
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
    delay = 0.0
    for value in remaining:
        started = time.perf_counter()
        result = fetch(value)
        delay = max(0.0, delay + time.perf_counter() - started - 0.001)
        yield result
        if delay > 0.025:
            yield from map_ahead(fetch, remaining, FETCH_THREADS, weigh)
