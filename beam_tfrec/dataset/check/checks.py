"""Reads a shard back from storage and checks every byte and every record of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Protocol

from beam_tfrec import events
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.fields.accounts import Census
from beam_tfrec.fields.stored import Malformed, Shapes
from beam_tfrec.model import Extent
from beam_tfrec.parallel import runs_of
from beam_tfrec.records import example
from beam_tfrec.records.example import NotAnExample
from beam_tfrec.records.files import Digest, RecordFile
from beam_tfrec.records.framing import OVERHEAD_BYTES, Damage, Frame
from beam_tfrec.reports import Problem

MAX_LISTED_PROBLEMS = 20
_KEY_NAMES = ("key", "image/filename", "image/source_id", "filename", "id")


class Examiner(Protocol):
    """Checks the contents of one record after another."""

    notes: set[str]

    def shapes(self, payload: bytes) -> Shapes:
        """The shapes of the record's arrays. Raises Malformed or NotAnExample."""


@dataclass
class ShardContents:
    """What a shard of a version holds, for checking its dataset.json against."""

    folder: str
    named_labels: set[tuple[int, bytes]]
    """Each id with the name beside it in a record."""
    labels: Counter[str] = field(default_factory=Counter)
    unlabelled: int = 0
    conversions: Counter[str] = field(default_factory=Counter)
    rejects: dict[str, str] = field(default_factory=dict)
    """Each rejected key's detail."""


@dataclass
class FileCheck:
    """What checking one file found."""

    name: str
    records: int = 0
    compression: str = "none"
    problems: list[Problem] = field(default_factory=list)
    problem_count: int = 0
    extents: dict[str, Extent] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    compared: int = 0
    is_shard: bool = True
    census: Census = field(default_factory=Counter)
    contents: ShardContents | None = None

    def add(self, message: str, record: int | None = None, key: str | None = None) -> None:
        self.problem_count += 1
        if len(self.problems) < MAX_LISTED_PROBLEMS or record is None:
            self.problems.append(Problem(shard=self.name, message=message, record=record, key=key))


def _extents(records: Counter[Shapes]) -> dict[str, Extent]:
    by_name: dict[str, Counter[tuple[str, tuple[int, ...]]]] = defaultdict(Counter)
    for arrays, count in records.items():
        for name, dtype, shape in arrays:
            by_name[name][dtype, shape] += count
    return {
        name: Extent.of(kinds.total(), [dtype for dtype, _ in kinds], [shape for _, shape in kinds])
        for name, kinds in by_name.items()
    }


def check_file(
    path: str,
    name: str,
    examiner: Examiner,
    expected: Shard | None = None,
    is_progress: bool = True,
) -> tuple[FileCheck, list[int]]:
    """Returns what was found in a file, and each record's length with its framing.

    Only `expected` can reveal a file that was cut between two records.
    """
    result, shapes, digest = FileCheck(name), Counter[Shapes](), Digest()
    lengths: list[int] = []
    events.emit(events.Activity(f"checking {name}"))
    try:
        file = RecordFile(path, digest)
    except FileNotFoundError:
        result.add(
            "the shard is missing."
            + (f" It should hold {expected.records} records." if expected else "")
        )
        return result, lengths
    with file, events.Meter() as meter:
        result.compression = file.compression
        try:
            for run in runs_of(file.frames(), lambda frame: len(frame.payload)):
                numbered = enumerate(run, len(lengths))
                shapes.update(
                    [_examine(frame, index, examiner, result) for index, frame in numbered]
                )
                lengths += [len(frame.payload) + OVERHEAD_BYTES for frame in run]
                meter.advance(len(run) if is_progress else 0)
        except Damage as damage:
            result.add(str(damage), len(lengths))
        file.drain()
    result.records, result.extents = len(lengths), _extents(shapes)
    result.notes = sorted(examiner.notes)
    if expected is None:
        if not lengths and not result.problems:
            result.add("the file holds no records.")
    elif (len(lengths), digest.size) != (expected.records, expected.size):
        result.add(
            f"expected {expected.records} records in {expected.size} bytes, "
            f"found {len(lengths)} in {digest.size}."
        )
    elif str(digest) != expected.digest:
        result.add(f"expected the digest {expected.digest}, found {digest}.")
    return result, lengths


def _examine(frame: Frame, index: int, examiner: Examiner, result: FileCheck) -> Shapes:
    try:
        if frame.stored_crc != frame.actual_crc:
            raise Malformed(frame.fault)
        return examiner.shapes(frame.payload)
    except (Malformed, NotAnExample) as fault:
        result.add(str(fault), index, key_in(frame.payload))
        return ()


def key_in(payload: bytes) -> str | None:
    try:
        features = example.parse(payload)
    except NotAnExample:
        return None
    found = features.get(example.first_present(features, _KEY_NAMES) or "") or [None]
    return example.text(found[0])[:500] if isinstance(found[0], bytes) else None
