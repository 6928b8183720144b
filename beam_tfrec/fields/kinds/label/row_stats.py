"""Decides what the labels of a whole dataset are, and gives text labels their ids."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.errors import DataError, UsageError, quoted
from beam_tfrec.fields.class_ids import ClassIds, look_alikes, read_classes
from beam_tfrec.fields.class_map import class_map
from beam_tfrec.fields.kinds.label.vocabulary import Vocabulary
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest import cells
from beam_tfrec.model import Finding, Label, Position, Row
from beam_tfrec.model.accumulator import by_key, joined_by
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.options.groups import LabelOptions

_DESCRIPTIONS = {"int": "whole numbers", "float": "floats", "text": "text"}
_NO_LABEL = {"na", "n/a", "#n/a", "nan", "null"}
# With fewer rows, a class for each is no surprise, unless the classes read like sentences.
_ENOUGH_ROWS = 8
_WORDS_OF_A_SENTENCE = 4


def _kind(label: Label) -> str:
    if isinstance(label, str):
        return "int" if label.isdigit() and cells.as_whole(label) is not None else "text"
    return "float" if isinstance(label, float) else "int"


def _up_to_the_most_classes(ours: set[Label], theirs: set[Label]) -> set[Label]:
    if len(ours) <= MAX_CLASSES:
        ours |= theirs
    return ours


class _Example(NamedTuple):
    position: Position
    place: str
    label: Label


@dataclass
class LabelRowStats(RowStats):
    """Row stats for labels, from which their type and their vocabulary are inferred."""

    names: set[Label] = joined_by(_up_to_the_most_classes, set)
    """Every label but floats, until there are too many to be classes."""
    firsts: dict[str, _Example] = by_key(lambda *both: min(both, key=lambda example: example[:2]))
    """The first label of each kind (int, float or text), with where it was read."""
    has_lists: bool = False
    of_skipped_rows: set[str] = joined_by(_up_to_the_most_classes, set)

    def add_skipped(self, rows: list[Row]) -> None:
        for row in rows:
            if not row.inputs.annotations:
                labels = row.label if isinstance(row.label, list) else [row.label]
                self.of_skipped_rows.update(
                    str(one) for one in labels if isinstance(one, int | str)
                )

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            label = row.label
            if isinstance(label, list):
                self.has_lists = True
                for one_label in label:
                    self._add(one_label, row)
            elif label is not None and (isinstance(label, float) or label not in self.names):
                self._add(label, row)

    def _add(self, label: Label, row: Row) -> None:
        if (kind := _kind(label)) not in self.firsts:
            self.firsts[kind] = _Example(row.origin.position, row.place, label)
        if kind != "float":
            self.names.add(label)

    def example(self, kind: str) -> str:
        _, origin, label = self.firsts[kind]
        return f"{origin}: the label {quoted(label)}"

    def check(self, whole: AllRows) -> None:
        """Raises UsageError if two different cells would become one stored label."""
        if whole.options.labels.label_type != "auto":
            return
        if alike := whole.notes.label_spellings.first_alike():
            raise UsageError(
                f"The labels {quoted(alike[0])} and {quoted(alike[1])} may be one number or two "
                "classes. Say which: --label-type float (or int), or --label-type text. A dataset "
                "that has stored them as numbers needs a new folder for text."
            )
        if "float" in self.firsts:
            whole_numbers = (name for name in self.names if isinstance(name, int))
            if number := min(filter(cells.float32_hides, whole_numbers), default=None):
                raise UsageError(
                    f"The label {number} has more digits than float32 holds, and "
                    f"{self.example('float')} makes all labels floats. Give --label-type float to "
                    "round it, or store the column with --keep-columns."
                )

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        options, notes, previous = whole.options, whole.notes, whole.previous
        if "annotations" in whole.inputs and not self.firsts:
            if previous and previous.schema.label_type:
                raise DataError(
                    f"The rows of {previous.version} have a label for each image, but the new "
                    "rows have objects. Give --annotations none to keep storing labels, or build "
                    "into a new folder."
                )
            return record_spec
        mapping = class_map(options)
        listed = mapping.names(notes.class_names) if mapping else notes.class_names
        chosen = choose_vocabulary(self, options.labels, previous, listed)
        if options.guards.duplicates == "merge" and chosen.type in ("int", "text"):
            chosen = replace(chosen, multi=True)
        current, classes = whole.published.classes if whole.published else [], chosen.classes
        if current and classes[: len(current)] == current and not chosen.table.file:
            # The classes of abandoned versions come back only to hold the place of a later id.
            in_use = {*map(str, self.names), *self.of_skipped_rows, *listed, *current}
            while classes[-1] not in in_use:
                classes.pop()
            chosen = replace(chosen, table=ClassIds.of(classes))
        schema = replace(record_spec.schema, label_type=chosen.type, multi_label=chosen.multi)
        return replace(record_spec, schema=schema, vocabulary=chosen)

    def findings(self, record_spec: RecordSpec, whole: AllRows) -> Iterator[Finding]:
        labels, vocabulary, count = whole.options.labels, record_spec.vocabulary, len(self.names)
        in_use = set(map(str, self.names))
        for message in itertools.islice(look_alikes(vocabulary.table.ids, in_use), 10):
            yield Finding("suspect_labels", message)
        if vocabulary.type == "text" and labels.label_type == "auto" and not labels.classes:
            yield from self._doubtful_classes(bool(whole.notes.class_names))
        if not self.firsts and "annotations" not in whole.inputs:
            for column, roles in sorted(whole.notes.stored_columns.items()):
                if "label" in roles.split(", "):
                    yield Finding(
                        "suspect_labels",
                        f"The label column {quoted(column)} is blank in every row, so no record "
                        "has a label. Check the table, or give --label-column none.",
                        whole.rows,
                        [column],
                    )
        is_stated = labels.classes or labels.label_type != "auto" or whole.notes.class_names
        if is_stated or vocabulary.type not in ("int", "text") or vocabulary.multi:
            return
        names = sorted(map(str, heapq.nsmallest(FINDING_EXAMPLES, self.names, key=str)))
        are_sentences = count > 1 and all(
            len(name.split()) >= _WORDS_OF_A_SENTENCE for name in names
        )
        if count > 0.9 * whole.rows and (count >= _ENOUGH_ROWS or are_sentences):
            yield Finding(
                "suspect_labels",
                f"Nearly every row is its own class: {count:,} labels in {whole.rows:,} rows, "
                f"such as {quoted(names[0])}. Choose another --label-column, or store it with "
                "--keep-columns. If the column is right, confirm that with --label-type "
                f"{vocabulary.type}.",
                count,
                [name[:200] for name in names],
            )

    def _doubtful_classes(self, are_listed: bool) -> Iterator[Finding]:
        if "int" in self.firsts and "text" in self.firsts and not are_listed:
            yield Finding(
                "suspect_labels",
                f"{self.example('text')} is not a number, so all labels are read as class names "
                "and get new ids. Say which is meant: --label-type text, or --label-type int.",
            )
        if blanks := sorted(str(name) for name in self.names if str(name).lower() in _NO_LABEL):
            yield Finding(
                "suspect_labels",
                f"{quoted(blanks[0])} is stored as a class. If it means no label, make its cells "
                "blank. If it is a class, say so with --label-type text.",
                len(blanks),
                blanks,
            )


def choose_vocabulary(
    stats: LabelRowStats,
    options: LabelOptions,
    previous: Metadata | None,
    listed: Sequence[str] = (),
) -> Vocabulary:
    """Infers the labels' type and ids.

    `listed` are the classes that a manifest names itself, in its order.
    """
    multi = options.multi_label or stats.has_lists
    known = previous.classes if previous else []
    pinned = previous.schema.label_type if previous else None
    if previous and pinned and not stats.firsts:
        if previous.counts["unlabelled"] < previous.counts["written"]:
            raise DataError(
                f"No row has a label, but the rows of {previous.version} have labels. Check the "
                "label column, or build a dataset with no labels into a new folder."
            )
    if options.classes:
        lines = read_classes(options.classes)
        table = ClassIds.listed(options.classes, lines, by_line=options.label_type == "int")
        table.refuse_moves(dict(enumerate(known)))
        return Vocabulary("text", multi, table)
    if listed and options.label_type == "auto":
        options = replace(options, label_type="text")
    if pinned:
        _refuse_other_types(stats, options, pinned, known)
    if not (kind := pinned or _infer_type(stats, options)):
        return Vocabulary()
    if kind == "int" and options.label_type == "auto" and {-1} < stats.names:
        and_folder = " and build into a new folder" if pinned else ""
        raise UsageError(
            "Some labels are -1, which is how a record says that it has no label. If -1 is a "
            f"class, give --label-type text{and_folder}. If it means no "
            "label, give --label-type int."
        )
    if kind == "float" and multi:
        raise UsageError(
            f"{stats.example('float')} is not a class, and --multi-label takes classes."
        )
    if kind != "text":
        return Vocabulary(kind, multi)
    names = {str(name) for name in stats.names} | stats.of_skipped_rows
    if len(names) > MAX_CLASSES:
        raise UsageError(
            f"There are more than {MAX_CLASSES:,} different text labels. Is the label column "
            "right? To store free text, use --keep-columns with --label-column none."
        )
    table = ClassIds.of(known).with_names([*map(cells.normal, listed), *sorted(names)], 0)
    return Vocabulary("text", multi, table)


def _infer_type(stats: LabelRowStats, options: LabelOptions) -> str | None:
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
        words = {str(name).lower() for name in stats.names if _kind(name) == "text"}
        if "int" in kinds and words <= _NO_LABEL:
            raise UsageError(
                f"{stats.example('text')} is not a number, and all other labels are. If it means "
                "no label, make its cell blank. To read all labels as class names with new ids, "
                "give --label-type text."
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
    stats: LabelRowStats, options: LabelOptions, pinned: str, known: list[str]
) -> None:
    advice = f"this dataset's labels are {_DESCRIPTIONS[pinned]}, as its first version decided"
    if options.label_type not in ("auto", pinned):
        raise DataError(
            f"--label-type is {options.label_type}, but {advice}. Build into a new folder."
        )
    allowed = {"int": {"int"}, "float": {"int", "float"}, "text": {"text"}}[pinned]
    if pinned == "text" and any(map(cells.is_number, known)):
        allowed = {"text", "int"}
    if options.label_type == "auto" and (others := sorted(stats.firsts.keys() - allowed)):
        fix = "If the label is a class name, give --label-type text." if pinned == "text" else ""
        if pinned != "text" and cells.is_number(str(stats.firsts[others[0]].label)):
            fix = (
                f"If the label is a folder's name, give --label-type {pinned}. Otherwise correct "
                "it."
            )
        raise DataError(
            f"{stats.example(others[0])} is of another type: {advice}. "
            f"{fix or 'Correct it, or build into a new folder.'}"
        )
