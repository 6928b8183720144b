"""Decides what the labels of a whole dataset are, and gives text labels their ids."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.dataset.metadata import Metadata
from beam_tfrec.errors import DataError, UsageError, quoted
from beam_tfrec.fields.vocabulary import Vocabulary
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.manifest.text import Text, lines_of, open_bytes
from beam_tfrec.model import Label, Position, Row
from beam_tfrec.options.groups import LabelOptions

_DESCRIPTIONS = {"int": "whole numbers", "float": "floats", "text": "text"}


def _kind(label: Label) -> str:
    if isinstance(label, str):
        return "int" if label.isdigit() and cells.as_whole(label) is not None else "text"
    return "float" if isinstance(label, float) else "int"


class _Example(NamedTuple):
    position: Position
    place: str
    label: Label


@dataclass
class LabelStats:
    names: set[Label] = field(default_factory=set)
    """Every label but floats, until there are too many to be classes."""
    firsts: dict[str, _Example] = field(default_factory=dict)
    """For each kind of label, the first."""
    has_lists: bool = False

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            label = row.label
            if isinstance(label, list):
                self.has_lists = True
                for part in label:
                    self._add(part, row)
            elif label is not None and (isinstance(label, float) or label not in self.names):
                self._add(label, row)

    def _add(self, label: Label, row: Row) -> None:
        if (kind := _kind(label)) not in self.firsts:
            self.firsts[kind] = _Example(row.origin.position, row.place, label)
        if kind != "float":
            self.names.add(label)

    def merge(self, other: "LabelStats") -> None:
        if len(self.names) <= MAX_CLASSES:
            self.names |= other.names
        for kind, first in other.firsts.items():
            self.firsts[kind] = min(first, self.firsts.get(kind, first), key=lambda it: it[:2])
        self.has_lists |= other.has_lists

    def example(self, kind: str) -> str:
        _, origin, label = self.firsts[kind]
        return f"{origin}: the label {quoted(label)}"


def choose_vocabulary(
    stats: LabelStats,
    options: LabelOptions,
    previous: Metadata | None,
    warnings: list[str],
    listed: Sequence[str] = (),
) -> Vocabulary:
    """`listed` are the classes that a manifest names itself, in its order."""
    multi = options.multi_label or stats.has_lists
    known = previous.classes if previous else []
    pinned = previous.schema.label_type if previous else None
    if previous and pinned and not stats.firsts:
        if previous.counts["unlabelled"] < previous.counts["written"]:
            raise DataError(
                f"No row has a label, but the rows of {previous.version} have. Check the label "
                "column, or build a dataset with no labels into a new folder."
            )
    if options.classes:
        classes = read_classes(options.classes)
        _refuse_moved_ids(known, classes, options.classes)
        is_named_by_numbers = any(cells.as_whole(name) is not None for name in classes)
        are_ids = options.label_type == "int" or not is_named_by_numbers
        return Vocabulary("text", multi, classes, options.classes, are_ids)
    if listed and options.label_type == "auto":
        options = dataclasses.replace(options, label_type="text")
    if pinned:
        _refuse_other_types(stats, options, pinned, known)
    if not (kind := pinned or _infer_type(stats, options, warnings)):
        return Vocabulary()
    if kind == "int" and options.label_type == "auto" and {-1} < stats.names:
        raise UsageError(
            "Some labels are -1, which is how a record says that it has no label. If -1 is a "
            f"class, give --label-type text{' and a new folder' * bool(pinned)}. If it means no "
            "label, give --label-type int."
        )
    if kind == "float" and multi:
        raise UsageError(
            f"{stats.example('float')} is not a class, and --multi-label takes classes."
        )
    if kind != "text":
        return Vocabulary(kind, multi)
    names = {str(name) for name in stats.names}
    if len(names) > MAX_CLASSES:
        raise UsageError(
            f"There are more than {MAX_CLASSES:,} different text labels. Is the label column "
            "right? To store free text, use --keep-columns with --label-column none."
        )
    classes = list(dict.fromkeys([*known, *map(cells.normal, listed), *sorted(names)]))
    warnings += list(look_alikes(classes, names))[:10]
    return Vocabulary("text", multi, classes)


def _infer_type(stats: LabelStats, options: LabelOptions, warnings: list[str]) -> str | None:
    kinds = stats.firsts.keys()
    if not kinds or options.label_type != "auto":
        if options.label_type == "text" and "float" in kinds:
            raise UsageError(
                f"{stats.example('float')} was read as a number. "
                'Give label_type="text" to ReadManifest too.'
            )
        return options.label_type if kinds else None
    if {"text", "float"} <= kinds:
        raise UsageError(
            f"{stats.example('float')} is a number, but {stats.example('text')} is not. "
            "Say which kind is meant: --label-type float or --label-type text."
        )
    if "text" in kinds:
        if "int" in kinds:
            warnings.append(
                f"{stats.example('text')} is not a number, so all labels are read as class names "
                "and get new ids. If they are meant as numbers, give --label-type int."
            )
        return "text"
    if "float" in kinds:
        return "float"
    spellings: dict[int, Label] = {}
    for label in sorted(stats.names, key=str):
        if (other := spellings.setdefault(int(label), label)) != label and str(other) != str(label):
            raise UsageError(
                f"The labels {quoted(other)} and {quoted(label)} may be one class or two. "
                "Say which: --label-type int or --label-type text."
            )
    return "int"


def _refuse_other_types(
    stats: LabelStats, options: LabelOptions, pinned: str, known: list[str]
) -> None:
    advice = f"this dataset's labels are {_DESCRIPTIONS[pinned]}, as its first version decided"
    if options.label_type not in ("auto", pinned):
        raise DataError(f"--label-type is {options.label_type}, but {advice}. Use a new folder.")
    allowed = {"int": {"int"}, "float": {"int", "float"}, "text": {"text"}}[pinned]
    if pinned == "text" and any(map(cells.is_number, known)):
        allowed = {"text", "int"}
    if options.label_type == "auto" and (others := sorted(stats.firsts.keys() - allowed)):
        fix = "If it is a class's name, give --label-type text." if pinned == "text" else ""
        if pinned != "text" and cells.is_number(str(stats.firsts[others[0]].label)):
            fix = f"If it is a folder's name, give --label-type {pinned}. Otherwise correct it."
        raise DataError(
            f"{stats.example(others[0])} is of another type: {advice}. "
            f"{fix or 'Correct it, or build into a new folder.'}"
        )


def _refuse_moved_ids(known: list[str], classes: list[str], file: str) -> None:
    ids = {name: number for number, name in enumerate(classes)}
    for number, name in enumerate(known):
        if ids.get(name, number) != number:
            raise DataError(
                f"{file}:{ids[name] + 1}: {quoted(name)} would get id {ids[name]}, but it has id "
                f"{number} in the published version. Add new classes at the end of the file, or "
                "build into a new folder."
            )


def look_alikes(classes: list[str], in_use: set[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for name in classes:
        other = seen.setdefault(re.sub(r"[\s_]+", "", name).casefold(), name)
        if other != name and name in in_use:
            yield (
                f"The classes {quoted(other)} and {quoted(name)} differ only by case or spacing, "
                "and have different ids."
            )


def read_classes(path: str) -> list[str]:
    if storage.stat(path) is None:
        raise UsageError(f"--classes: there is no file {path}.")
    file = Manifest(path, 0, None, "", True)
    with open_bytes(file) as stream:
        text = "".join(Text(file, stream, None, "Save it as UTF-8.").pieces())
    classes: dict[str, int] = {}
    for line, name in enumerate(map(str.strip, lines_of(text.rstrip())), 1):
        if not name:
            raise file.error(line, "the line is blank, but line numbers are ids. Name its class.")
        if (first := classes.setdefault(cells.normal(name), line)) != line:
            raise file.error(
                line, f"{quoted(name)} is on line {first} too. Give each its own name."
            )
    if not classes:
        raise file.error(None, "the file is empty. Write one class name a line.")
    return list(classes)
