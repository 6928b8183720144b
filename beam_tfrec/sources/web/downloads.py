"""Many downloads at once. A slow one holds up no other, and a busy host is left in peace."""

import asyncio
import queue
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from beam_tfrec.model import Rejection
from beam_tfrec.options.sources import UrlOptions
from beam_tfrec.sources.web import answers, client

FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 120
# A host that is down would otherwise cost every one of its links all its deadlines.
_SILENCES_OF_A_DEAD_HOST = 200
_WAITING_RESULTS = 32


class Wanted(NamedTuple):
    """A link to download, with any checksum that its row gives."""

    url: str
    checksum: str = ""


class Download(NamedTuple):
    """A link with its bytes, or with the reason why it has none."""

    wanted: Wanted
    data: bytes | Rejection


@dataclass
class _Host:
    waiting: deque[Wanted] = field(default_factory=deque)
    not_before: float = 0
    silences: int = 0
    given_up: Rejection | None = None
    """Stands for all its links that are left. The next build asks again."""


def download(wanted: Iterable[Wanted], options: UrlOptions) -> Generator[Download, None, None]:
    """Yields downloads as they end. The rest go on, in a thread, while the caller stores one."""
    run = _Run(wanted, options)
    thread = threading.Thread(target=run.in_thread, daemon=True)
    thread.start()
    try:
        while (result := run.results.get()) is not None:
            if isinstance(result, BaseException):
                raise result
            yield result
            run.make_room()
    finally:
        run.stop()
        thread.join()


class _Run:
    def __init__(self, wanted: Iterable[Wanted], options: UrlOptions) -> None:
        self._options = options
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        for one in wanted:
            self._hosts[one.url.split("/")[2].lower()].waiting.append(one)
        self.results: queue.SimpleQueue[Download | BaseException | None] = queue.SimpleQueue()
        self._room = asyncio.Semaphore(_WAITING_RESULTS)
        self._loop = asyncio.new_event_loop()
        # Names are looked up in these threads.
        self._loop.set_default_executor(ThreadPoolExecutor(64))
        self._task = self._loop.create_task(self._all())

    def in_thread(self) -> None:
        try:
            self._loop.run_until_complete(self._task)
            self.results.put(None)
        except BaseException as error:
            self.results.put(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
        finally:
            self._loop.close()

    def make_room(self) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(self._room.release)

    def stop(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)

    async def _all(self) -> None:
        turns = self._turns()
        count = sum(len(host.waiting) for host in self._hosts.values())
        async with client.open_session(self._options) as session, asyncio.TaskGroup() as lanes:
            for _ in range(min(count, self._options.url_connections)):
                lanes.create_task(self._lane(session, turns))

    def _turns(self) -> Iterator[_Host]:
        """Each host once for each connection that it may have, those with most to do first."""
        most = self._options.url_host_connections
        turns = [
            (len(host.waiting) / lane, host)
            for host in self._hosts.values()
            for lane in range(1, min(most, len(host.waiting)) + 1)
        ]
        return (host for _, host in sorted(turns, key=lambda turn: -turn[0]))

    async def _lane(self, session: aiohttp.ClientSession, turns: Iterator[_Host]) -> None:
        """It stays with a host until that is done, so it keeps one connection open."""
        for host in turns:
            while host.waiting:
                wanted = host.waiting.popleft()
                data = await self._with_retries(session, host, wanted.url)
                if isinstance(data, bytes):
                    data = answers.wrong_hash(data, wanted.checksum, self._options.url_hash) or data
                await self._room.acquire()
                self.results.put(Download(wanted, data))

    async def _with_retries(
        self, session: aiohttp.ClientSession, host: _Host, url: str
    ) -> bytes | Rejection:
        retries = 0
        while not host.given_up:
            if (wait := host.not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
                continue
            answer = await client.attempt(session, url, self._options)
            host.silences = host.silences + 1 if answer.is_silence else 0
            host.not_before = max(host.not_before, time.monotonic() + answer.wait)
            if answer.wait > _LONGEST_WAIT_SECONDS or host.silences > _SILENCES_OF_A_DEAD_HOST:
                assert isinstance(answer.data, Rejection)
                host.given_up, host.not_before = answer.data, 0
            if not answer.may_pass or retries == self._options.url_retries:
                return answer.data
            await asyncio.sleep(FIRST_BACKOFF_SECONDS * 2**retries * random.uniform(0.5, 1))
            retries += 1
        return host.given_up
