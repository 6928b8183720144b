"""Shards whose records may be reused: the published ones, and those an unfinished build left."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from beam_tfrec import storage
from beam_tfrec.building.items import Candidate
from beam_tfrec.building.packing import scatter
from beam_tfrec.dataset import layout
from beam_tfrec.dataset.metadata import Version
from beam_tfrec.dataset.order import bucket_of, order_hash
from beam_tfrec.dataset.prune import work_files
from beam_tfrec.dataset.table import read_table
from beam_tfrec.errors import DataError
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.records import wire
from beam_tfrec.records.files import RecordFile, digest_of
from beam_tfrec.records.framing import Damage, Frame, read_frames
from beam_tfrec.storage import paths

_RECEIPT = ".receipt"
_OPEN_FILES = 4
_COST_OF_OPENING = 8 << 20
_FREE_SKIP_BYTES = 1 << 30


@dataclass(frozen=True)
class Donor:
    """A finished shard and its row table, wherever they lie."""

    file: str
    table: str
    records: int
    size: int
    digest: str
    table_digest: str
    compression: str

    def is_intact(self) -> bool:
        try:
            return not self.records or str(digest_of(self.file)) == self.digest
        except FileNotFoundError:
            return False


def save_receipt(stem: str, donor: Donor, recipe: str, is_full: bool) -> None:
    """Written last: a shard with no receipt is unfinished."""
    shard = asdict(replace(donor, file="", table=""))
    receipt = {"recipe": recipe, "is_full": is_full, "shard": shard}
    storage.write(stem + _RECEIPT, json.dumps(receipt).encode())


def load_receipt(stem: str, recipe: str, must_be_full: bool) -> Donor | None:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        receipt = json.loads(storage.read(stem + _RECEIPT))
        if receipt["recipe"] == recipe and (receipt["is_full"] or not must_be_full):
            return replace(Donor(**receipt["shard"]), file=f"{stem}.records", table=f"{stem}.rows")
    return None


def find_donors(root: str, previous: Version | None, recipe: str, is_full: bool) -> list[Donor]:
    """The published shards come first, so that an unchanged dataset is seen to be one."""
    donors = []
    if previous and previous.metadata.recipe == recipe and not is_full:
        donors = [
            Donor(
                previous.path(shard.file),
                previous.path(layout.table_name(shard.file)),
                shard.records,
                shard.size,
                shard.digest,
                shard.table_digest,
                previous.metadata.compression,
            )
            for shard in (*previous.metadata.shards, *previous.metadata.rejected_shards)
        ]
    stems = [path.removesuffix(_RECEIPT) for path in work_files(root) if path.endswith(_RECEIPT)]
    receipts = fetch_ahead(lambda stem: load_receipt(stem, recipe, is_full), stems)
    return [*donors, *filter(None, receipts)]


def scatter_candidates(
    number: int, donor: Donor, seed: int, buckets: int
) -> Iterator[tuple[int, bytes]]:
    """Sends each entry to the bucket in which its key's new row will be."""
    try:
        entries = list(read_table(donor.table, donor.table_digest))
    except DataError:
        return
    yield from scatter(
        (
            bucket_of(order_hash(entry.key, seed), buckets),
            (number, position, len(entries), entry[:-2]),
        )
        for position, entry in enumerate(entries)
    )


class Reuser:
    """Reads the content of earlier records.

    Old and new shards are ranges of one order, so this is nearly always a walk forwards through a
    file or two. When the order has changed, it skips through compressed files only so far.
    """

    def __init__(self, donors: Sequence[Donor]) -> None:
        self._donors = donors
        self._open: dict[int, RecordFile] = {}
        self._unreadable: set[int] = set()
        self._allowance: int | None = None

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def content(self, candidate: Candidate) -> memoryview | None:
        """None if the bytes are not the very ones that the row table describes."""
        entry, number = candidate.entry, candidate.donor
        if number in self._unreadable:
            return None
        try:
            frame = self._frame(number, entry.offset, entry.length)
        except (Damage, FileNotFoundError):
            if self._donors[number].compression != "none":
                self._unreadable.add(number)
            return None
        if frame is None or frame.actual_crc != entry.crc:
            return None
        return wire.entries_of(frame.payload)[: entry.content_length]

    def _frame(self, number: int, offset: int, length: int) -> Frame | None:
        donor = self._donors[number]
        is_plain = donor.compression == "none"
        file = self._open.get(number)
        goes_on = file is not None and offset >= file.offset
        cost = (
            offset - file.offset if file and goes_on else _COST_OF_OPENING if is_plain else offset
        )
        if self._allowance is None:
            self._allowance = cost + _FREE_SKIP_BYTES
        if cost > self._allowance or (is_plain and not paths.scheme(donor.file)):
            data = storage.read_range(donor.file, offset, length) if is_plain else b""
            return next(read_frames(io.BytesIO(data)), None)
        self._allowance += 4 * length - cost
        if file is None or not goes_on:
            if file or len(self._open) == _OPEN_FILES:
                self._open.pop(number if file else next(iter(self._open))).close()
            file = self._open[number] = RecordFile(donor.file)
        return file.frame_at(offset)
