"""Keeps blocks of shards on a local disk, within a bound, for all the processes of a host.

It keeps blocks, and not whole shards, because an epoch starts in hundreds of shards at once, and a
host needs only its own part of each. A shard is held to its digest as soon as all of it is here.

Every block ends with a hash of its name and bytes. So whatever a kill, a power cut or a race leaves
behind is only a miss. Locks spare downloads and keep the bound; no result depends on them.

A block is kept under the digest that its shard should have. If the file was another, whoever reads
the block finds that its records are not those of the shard's listing, and has the shard forgotten.
"""

import fcntl
import os
import re
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from beam_tfrec import storage
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.errors import UsageError
from beam_tfrec.records.files import Digest
from beam_tfrec.records.framing import Buffer, Damage
from beam_tfrec.storage import paths

BLOCK_BYTES = 1 << 20
PATIENCE_SECONDS = 30.0
"""How long to wait for a lock, whose holder may be stopped or stuck."""
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.002, 0.032
_HASH_BYTES = 8
_LEFT_AFTER_EVICTION = 0.9
_FOLDER = "beam_tfrec-cache"
_CHECKED = "checked"


class Cache:
    """A folder of blocks of shards, which all the processes of a host share."""

    def __init__(self, folder: paths.PathLike, limit_bytes: int | None = None) -> None:
        """The default limit is half of the room that the disk has for it."""
        if paths.scheme(place := paths.absolute(folder)):
            raise UsageError(f"cache must be a folder on this host, such as /scratch, not {place}.")
        if limit_bytes is not None and (
            not isinstance(limit_bytes, int | float) or limit_bytes < 1
        ):
            raise UsageError(f"cache_bytes must be a size such as 50 * 10**9, not {limit_bytes!r}.")
        # A folder of our own, so that eviction never meets anyone else's files.
        self._folder = Path(place, _FOLDER)
        try:
            with _locked(self._folder / "size") as counter:
                used = (counter and _number_in(counter)) or 0
        except OSError as error:
            raise UsageError(
                f"The cache {self._folder} cannot be written: {error.strerror}. "
                "Give another folder as cache=."
            ) from None
        self._limit = int(limit_bytes or (shutil.disk_usage(self._folder).free + used) // 2)
        self._seen: set[str] = set()

    def read(self, path: str, shard: Shard, offset: int, length: int) -> Buffer:
        """Some bytes of the shard at `path`. Raises Damage if that is not what `shard` says."""
        stop = min(offset + length, shard.size)
        buffers, may_be_complete = [], shard.digest not in self._seen
        for number in range(offset // BLOCK_BYTES, -(-stop // BLOCK_BYTES)):
            start, file = number * BLOCK_BYTES, self._folder_of(shard) / str(number)
            if (block := _load(file)) is None:
                download = partial(_download, path, start, min(BLOCK_BYTES, shard.size - start))
                block, may_be_complete = self._fill(file, download), True
            buffers.append(block[max(offset - start, 0) : stop - start])
        if may_be_complete:
            self._check_if_whole(shard)
            self._seen.add(shard.digest)
        return buffers[0] if len(buffers) == 1 else b"".join(buffers)

    def listing(self, shard: Shard, load: Callable[[], bytes]) -> bytes:
        """Returns the shard's `packed_listing`, and calls `load` if the cache lacks it."""
        file = self._folder_of(shard) / "listing"
        return bytes(_load(file) or self._fill(file, load))

    def forget(self, shard: Shard) -> None:
        shutil.rmtree(self._folder_of(shard), ignore_errors=True)

    def _folder_of(self, shard: Shard) -> Path:
        """Names a shard's folder by its digest, so that versions and copies share the folder."""
        return self._folder / re.sub(r"\W", "-", shard.digest)

    def _fill(self, file: Path, download: Callable[[], bytes]) -> memoryview:
        scratch, data = file.with_suffix(".part"), None
        try:
            with _locked(scratch):
                try:
                    if (block := _load(file)) is not None:
                        return block
                    data = download()
                    self._store(data, scratch, file)
                finally:
                    scratch.unlink(missing_ok=True)
        except FileNotFoundError:
            # Another process evicted the folder. If the shard is what is missing, that shows below.
            pass
        except OSError as error:
            message = (
                f"The cache {self._folder} cannot be written, and is not used: {error.strerror}."
            )
            warnings.warn(message, stacklevel=1)
        return memoryview(download() if data is None else data)

    def _store(self, data: bytes, scratch: Path, file: Path) -> None:
        size, digest = len(data) + _HASH_BYTES, _hash_of(data, file)
        if size > self._limit:
            return
        with _locked(self._folder / "size") as counter:
            if counter is None:
                return
            used = _number_in(counter)
            if used is None or used + size > self._limit:
                used = self._evict(int(self._limit * _LEFT_AFTER_EVICTION) - size)
            # Counted first: a kill then leaves the count too high, which the next eviction mends.
            os.pwrite(counter, b"%20d" % (used + size), 0)
            # Any eviction now counts the file in full, so others need not wait for the writing.
            os.truncate(scratch, size)
        with open(scratch, "r+b") as written:
            written.writelines((data, digest))
        (file.parent / _CHECKED).unlink(missing_ok=True)
        scratch.replace(file)

    def _evict(self, room_bytes: int) -> int:
        """Deletes the blocks that were used longest ago, and returns the size of the rest."""
        files = []
        for file in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):
                found = file.stat()
                files.append((found.st_mtime_ns, found.st_size, str(file)))
        used = sum(size for _, size, _ in files)
        for _, size, name in sorted(files):
            if used <= room_bytes:
                break
            # An empty scratch file is a block that is being downloaded.
            if size or not name.endswith(".part"):
                used -= size
                Path(name).unlink(missing_ok=True)
                with suppress(OSError):
                    Path(name).parent.rmdir()
        return used

    def _check_if_whole(self, shard: Shard) -> None:
        folder, names = self._folder_of(shard), range(-(-shard.size // BLOCK_BYTES))
        with suppress(OSError):
            present = set(os.listdir(folder))
            if _CHECKED in present or not present.issuperset(map(str, names)):
                return
            digest = Digest()
            for name in names:
                if (block := _load(folder / str(name))) is None:
                    return
                digest.update(block)
            if str(digest) != shard.digest:
                raise Damage(f"expected the digest {shard.digest}, found {digest}.")
            (folder / _CHECKED).touch()


def _download(path: str, offset: int, length: int) -> bytes:
    if len(data := storage.read_range(path, offset, length)) < length:
        raise Damage(f"the file ends before offset {offset + length}.")
    return data


def _hash_of(data: Buffer, file: Path) -> bytes:
    return xxh3_64_digest(data, xxh3_64_intdigest(f"{file.parent.name}/{file.name}".encode()))


def _load(file: Path) -> memoryview | None:
    try:
        stored = memoryview(file.read_bytes())
    except OSError:
        return None
    if stored[-_HASH_BYTES:] != _hash_of(stored[:-_HASH_BYTES], file):
        return None
    with suppress(OSError):
        os.utime(file)
    return stored[:-_HASH_BYTES]


def _number_in(descriptor: int) -> int | None:
    text = os.pread(descriptor, 20, 0).strip()
    return int(text) if text.isdigit() else None


@contextmanager
def _locked(file: Path) -> Iterator[int | None]:
    """Yields the open file, or None if its lock did not come in time.

    The kernel frees the lock of a process that is killed.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        yield descriptor if _has_locked(descriptor) else None
    finally:
        # Closing would not free the lock if a forked child has the descriptor too.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _has_locked(descriptor: int) -> bool:
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_POLL_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(pause)
        pause = min(2 * pause, _LAST_POLL_SECONDS)
    return False
