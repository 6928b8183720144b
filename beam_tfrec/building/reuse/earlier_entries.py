"""Earlier outcomes for a row's key, and reading their records back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from beam_tfrec.building.plan.leaks import Membership
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.row_blocks import RowBlock, scatter
from beam_tfrec.dataset_format import provenance
from beam_tfrec.dataset_format.order import order_hash, range_of
from beam_tfrec.dataset_format.table import DerivedFrom, Entry, read_table, with_public_key
from beam_tfrec.errors import DataError
from beam_tfrec.model.problems import TRANSFORM
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.options import Options
from beam_tfrec.records import example, wire
from beam_tfrec.records.example import NotAnExample
from beam_tfrec.records.files import RecordCursor, payloads, read_frame
from beam_tfrec.records.framing import Damage, Frame
from beam_tfrec.storage import paths

_MATCHES_NOTHING = -1
_OPEN_FILES = 4
# In a remote or compressed shard, records are reached by reading past others. These bound that
# waste, in bytes: what opening a file counts as, and how much may be skipped for nothing.
_COST_OF_OPENING = 8 << 20
_FREE_SKIP_BYTES = 1 << 30


class PreviousEntry(Struct, gc=False):
    """An entry of an earlier row table. Its record, or its rejection, may still be good."""

    shard: int
    """An index into the build's earlier shards."""
    position: int
    table_length: int
    entry: Entry
    split: str | None
    """The entry's split. Only an entry of the published version has one."""

    @property
    def may_be_reused(self) -> bool:
        """Whether the entry can be reused, provided that the row's files are as they were."""
        return self.entry.source_hash != _MATCHES_NOTHING or self.entry.files_hash != 0


def entries_of(files: ShardFiles) -> list[Entry]:
    """If a published shard has lost its table, its records still tell the keys in its split."""
    try:
        entries = list(read_table(files.table, files.table_digest, with_sources=False))
        return list(map(with_public_key, entries))
    except DataError:
        copies, entries = Counter[str](), []
    with suppress(DataError):
        stored = payloads(files.file) if files.published else ()
        for key, source in filter(None, map(_keys_of, stored)):
            derived_from = DerivedFrom(source, "", 0, 1) if key.startswith(f"{source}#") else None
            entries.append(Entry(key, copies[key], _MATCHES_NOTHING, 0, part=derived_from))
            copies[key] += 1
    return entries


def _keys_of(payload: bytes) -> tuple[str, str] | None:
    """Returns a record's own key and its parent's, or None if it has no key."""
    with suppress(NotAnExample, LookupError):
        features = example.parse(payload)
        key, source = features["key"][0], features.get("source_key", features["key"])[0]
        return without_secrets(example.text(key)), example.text(source)
    return None


def images_in(files: ShardFiles, entries: list[Entry]) -> Iterator[Membership]:
    if split := files.split:
        yield from (
            Membership(entry.image_hash, split, entry.key, 1, True)
            for entry in entries
            if entry.length
        )


def _as_far_as_it_holds(entry: Entry, files: ShardFiles, options: Options) -> Entry:
    """An entry that matches nothing still tells which split its row was in."""
    if (
        not files.is_reusable
        or (options.audits and not (entry.fingerprints or entry.reject))
        or provenance.is_outdated(entry.revision, entry.notes, options)
        # It may have failed for a passing reason, such as a GPU's memory.
        or (entry.reject and entry.reject.reason == TRANSFORM)
    ):
        return replace(entry, source_hash=_MATCHES_NOTHING, files_hash=0)
    # What a stopped --full build left is good for files with the same bytes, whatever their stamps.
    return replace(entry, source_hash=_MATCHES_NOTHING) if options.running.full else entry


def never_reused(previous: PreviousEntry) -> PreviousEntry:
    entry = replace(previous.entry, source_hash=_MATCHES_NOTHING, files_hash=0)
    return replace(previous, entry=entry)


def scatter_entries(
    number: int, files: ShardFiles, entries: list[Entry], options: Options, range_count: int
) -> Iterator[tuple[int, RowBlock[PreviousEntry]]]:
    """Sends each entry to the key range in which its key's new row will be."""
    entries = [_as_far_as_it_holds(entry, files, options) for entry in entries]
    seed = options.order.seed
    split = files.split
    yield from scatter(
        (
            range_of(order_hash(entry.row_key, seed), range_count),
            PreviousEntry(number, i, len(entries), entry, split),
        )
        for i, entry in enumerate(entries)
    )


def content_in(frame: Frame, entry: Entry) -> memoryview | None:
    """Returns a record's features that were made from files, or None if it is not the entry's."""
    if frame.actual_crc != entry.crc:
        return None
    return wire.entries_of(frame.payload)[: entry.content_length]


class PreviousRecords:
    """Reads the content of earlier records.

    Old and new shards are ranges of one order, so this is nearly always a walk forwards through a
    file or two. When the order has changed, it skips through compressed files only so far.
    """

    def __init__(self, shards: Sequence[ShardFiles]) -> None:
        self._shards = shards
        self._cursor = RecordCursor(_OPEN_FILES)
        self._unreadable: set[int] = set()
        self._allowance: int | None = None

    def close(self) -> None:
        self._cursor.close()

    def content(self, previous: PreviousEntry) -> memoryview | None:
        """Returns a record's content, or None if it is not what the row table describes."""
        entry, number = previous.entry, previous.shard
        if number in self._unreadable:
            return None
        try:
            frame = self._frame(number, entry.offset, entry.length)
        except (Damage, FileNotFoundError):
            if self._shards[number].compression != "none":
                self._unreadable.add(number)
            return None
        return content_in(frame, entry) if frame else None

    def _frame(self, number: int, offset: int, length: int) -> Frame | None:
        """Reads a record in the cheapest way. Returns None if every way costs too much."""
        path = self._shards[number].file
        is_plain = self._shards[number].compression == "none"
        position = self._cursor.position(path)
        if position is not None and offset >= position:
            cost = offset - position
        else:
            cost = _COST_OF_OPENING if is_plain else offset
        if self._allowance is None:
            self._allowance = cost + _FREE_SKIP_BYTES
        if cost > self._allowance or (is_plain and not paths.scheme(path)):
            return read_frame(path, offset, length) if is_plain else None
        self._allowance += 4 * length - cost
        return self._cursor.frame(path, offset)
