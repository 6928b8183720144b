"""Chooses the records to draw, so that every class is seen however rare it is."""

import functools
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_tfrec.auditing.reading import label_in, stored_labels
from beam_tfrec.dataset.check.checks import key_in
from beam_tfrec.dataset.check.foreign import ForeignRecords
from beam_tfrec.dataset.read.reader import Dataset
from beam_tfrec.dataset_format.metadata import Version
from beam_tfrec.dataset_format.table import read_table
from beam_tfrec.errors import DataError, Reject, UsageError, quoted, suggest
from beam_tfrec.fields import all_fields
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.fields.stored import Malformed, StoredArray, to_array
from beam_tfrec.inspection.profile import NO_CLASS, SplitProfile, Thumbnail
from beam_tfrec.model import Labels, Values
from beam_tfrec.model.text import counted
from beam_tfrec.records import example
from beam_tfrec.records.example import Features, NotAnExample
from beam_tfrec.records.files import payloads

MOST_SAMPLES = 1_000
_ON_A_SHEET = 32
_ON_A_PAGE = 320
_IN_A_STRIP = 8
# Once every class has been seen, a fuller strip is not worth reading on for.
_PATIENCE = 20_000
_CAPTION = re.compile(r"meta/(.*caption.*|te?xt|prompt|sentences?|description)", re.IGNORECASE)
_OBJECT_LABELS = "image/object/class/label"


@dataclass(frozen=True)
class Selection:
    """The records that `inspect` is asked to show: of which split and label, and how many."""

    split: str | None = None
    label: str | None = None
    count: int | None = None
    """The number of samples, or None for enough to show every class."""


class Drawable(NamedTuple):
    """A record that could be drawn: its classes, and a function that loads its values."""

    classes: list[str]
    load: Callable[[], Values | None]


class Painter:
    """Draws a decoded record's thumbnail, by asking each field in turn."""

    def __init__(self, record_spec: RecordSpec | None = None) -> None:
        self._fields = all_fields(record_spec or RecordSpec())

    def __call__(self, record: Values) -> Thumbnail | None:
        picture = None
        for field in self._fields:
            picture = field.draw(record, picture)
        if picture is None:
            return None
        objects = frozenset(map(int, record.get("box_labels", ())))
        return Thumbnail(
            picture, _label(record), record.get("key", ""), objects, caption=_caption(record)
        )


def _caption(record: Values) -> str:
    """The start of the kept columns that are named as captions are."""
    named = (value for name, value in record.items() if _CAPTION.fullmatch(name))
    texts = (str(part) for value in named for part in np.atleast_1d(value).tolist())
    return textwrap.shorten(" / ".join(texts)[:1000], 200, placeholder=" …")


def _label(record: Values) -> str:
    if "label" not in record:
        return counted(len(record["boxes"]), "box[es]") if "boxes" in record else ""
    parts = np.atleast_1d(record["label_text" if "label_text" in record else "label"]).tolist()
    return (
        ", ".join(f"{part:.4g}" if isinstance(part, float) else str(part) for part in parts)
        or "no label"
    )


class ClassRotation:
    """The order in which classes get a sample: each once, the rarest first, and round again."""

    def __init__(self, splits: Mapping[str, SplitProfile], selection: Selection) -> None:
        stock = {name: _stock(split) for name, split in splits.items()}
        self._totals = totals = sum(stock.values(), Counter[str]())
        classes = sorted(totals, key=lambda name: (totals[name], name))
        if (label := selection.label) is not None:
            if label not in totals:
                hint = suggest(label, classes[-5000:]) or " `inspect` lists the classes."
                raise UsageError(f"--label: no record here has the class {quoted(label)}.{hint}")
            classes = [label]
        self.on_sheet = selection.count or min(max(_ON_A_SHEET, len(classes)), MOST_SAMPLES)
        on_page = selection.count or max(self.on_sheet, min(_IN_A_STRIP * len(classes), _ON_A_PAGE))
        rounds = _in_turn(_splits_for(name, stock, n) for n, name in enumerate(classes[:on_page]))
        self._turns: list[tuple[str, str]] = []
        taken = Counter[str]()
        for name, split in itertools.islice(rounds, on_page):
            taken[name] += 1
            if len(self._turns) < self.on_sheet or taken[name] <= _IN_A_STRIP:
                self._turns.append((name, split))

    def draw(self, split: str, drawables: Iterable[Drawable], paint: Painter) -> list[Thumbnail]:
        waiting: dict[str, list[int]] = {}
        for turn, (name, wanted_split) in enumerate(self._turns):
            if wanted_split == split:
                waiting.setdefault(name, []).append(turn)
        unseen, samples = set(waiting), []
        for number, (classes, load) in enumerate(drawables):
            if not waiting or (not unseen and number > _PATIENCE):
                break
            wanted = sorted(
                waiting.keys() & classes, key=lambda candidate: (self._totals[candidate], candidate)
            )
            if wanted and (record := load()) and (sample := paint(record)):
                # A record of several classes stands for its rarest, and for any that has none yet.
                for name in [wanted[0], *filter(unseen.__contains__, wanted[1:])]:
                    samples.append(sample._replace(of_class=name, turn=waiting[name].pop(0)))
                    unseen.discard(name)
                    if not waiting[name]:
                        del waiting[name]
        return samples


def _stock(split: SplitProfile) -> Counter[str]:
    counts = Counter(split.classes or split.objects)
    return counts + Counter({NO_CLASS: split.records - counts.total()})


def _splits_for(
    name: str, stock: Mapping[str, Counter[str]], first: int
) -> Iterator[tuple[str, str]]:
    """The turns of one class, split by split.

    Classes start at different splits, so that one sample of each still shows every split.
    """
    splits = [split for split in stock if stock[split][name]]
    splits = splits[first % len(splits) :] + splits[: first % len(splits)]
    return _in_turn(itertools.repeat((name, split), stock[split][name]) for split in splits)


def _in_turn(queues: Iterable[Iterator[tuple[str, str]]]) -> Iterator[tuple[str, str]]:
    return (turn for round in itertools.zip_longest(*queues) for turn in round if turn)


def _classes(label: Labels, has_classes: bool) -> list[str]:
    labels = label if isinstance(label, list) else [] if label is None else [label]
    return [str(one_label) for one_label in labels if has_classes] or [NO_CLASS]


def drawables_of_version(version: Version, name: str) -> Iterator[Drawable]:
    """A split's records, for drawing.

    Row tables tell each record's label. The classes of its objects are only in the record.
    """
    info, split = version.metadata.splits[name], Dataset(version).split(name)
    if info.object_counts and not info.class_counts:
        yield from _by_objects(version, name)
        return
    tables = ((version.table_path(shard), shard.table_digest) for shard in info.shards)
    entries = (entry for table in tables for entry in read_table(*table) if not entry.reject)
    for index, entry in enumerate(entries):
        classes = _classes(entry.label, bool(info.class_counts))
        yield Drawable(classes, functools.partial(split.__getitem__, index))


def _by_objects(version: Version, name: str) -> Iterator[Drawable]:
    names, reader = version.metadata.category_names, RecordReader(version.metadata.schema)
    for shard in version.metadata.splits[name].shards:
        for payload in payloads(version.path(shard.file), shard.records):
            classes = [
                names.get(number, str(number)) for number in example.parse(payload)[_OBJECT_LABELS]
            ]
            yield Drawable(classes or [NO_CLASS], functools.partial(reader.decode, payload))


def foreign_classes(features: Features) -> list[str]:
    """The classes that anyone's record counts under. Floats and long lists are not classes."""
    stored = stored_labels(features)
    labels = (label for label in stored if not isinstance(label, float) and len(stored) < 100)
    return [str(label)[:100] for label in labels]


def drawables_of_files(files: list[str]) -> Iterator[Drawable]:
    """The records of anyone's files, for drawing.

    What cannot be read is passed over, since the profile has reported it.
    """
    examiner = ForeignRecords(deep=False)
    for file in files:
        with suppress(DataError):
            for payload in payloads(file):
                with suppress(Malformed, NotAnExample):
                    arrays, label = examiner.examine(payload), label_in(examiner.latest)
                    load = functools.partial(foreign_values, payload, arrays, label)
                    yield Drawable(foreign_classes(examiner.latest) or [NO_CLASS], load)


def foreign_values(payload: bytes, arrays: list[StoredArray], label: Labels) -> Values | None:
    """What there is to draw of anyone's record."""
    record: Values = {"key": key_in(payload) or ""}
    try:
        record |= {name.replace("views", "image"): to_array(stored) for name, _, stored in arrays}
    except Reject:
        return None
    if label is not None:
        record["label"] = np.array(label[:5] if isinstance(label, list) else [label])
    return record if arrays else None
