"""The label of one row: from a cell, from several, from one-hot columns, or by a pattern."""

import functools
from collections.abc import Sequence

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell, as_text
from beam_tfrec.manifest.chunks import Manifest, ManifestNotes
from beam_tfrec.manifest.spellings import Spellings
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.model import Finding, Label, Labels
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_HOT = {"1", "true", "yes"}
_COLD = {"", "0", "-1", "false", "no"}
_BOTH_NEGATIVES = (
    'The one-hot columns hold both 0 and -1, and both are read as "not this class". If -1 means '
    "uncertain, skip those rows with --where, or store the columns with --feature-columns."
)


class LabelReader:
    """Reads the label of each row of one table.

    It raises ValueError where the options do not fit the table, and Reject for one bad row.
    """

    def __init__(self, manifest: Manifest, columns: ColumnMap, options: Options) -> None:
        self._manifest = manifest
        self._columns = columns
        self._options = options.labels
        self._pattern = options.tables.label_pattern
        self._negatives: set[str] = set()
        self._parsed = functools.lru_cache(4096)(self._parse)
        # With no header, each row may have as many label columns as it needs.
        self._is_ragged = not (columns.has_header or columns.joins or options.columns.label_column)
        self._other_columns = columns.used() - set(columns.labels)
        self._of_folder = None if options.columns.label_column == "none" else manifest.label
        self._are_folders = not self._pattern and all(
            index < manifest.made_up_columns for index in columns.labels
        )

    def __call__(self, record: Sequence[Cell], key: str, notes: ManifestNotes) -> Labels:
        """The labels of one record. `key` is the path that a pattern looks in."""
        columns, spellings = self._columns, notes.label_spellings
        if columns.one_hot:
            return self._one_or_all(self._hot(record, notes))
        if self._pattern:
            return self._one_or_all(
                [self._label_in(text, spellings) for text in self._matches(record, key)]
            )
        if not columns.labels:
            return self._one_or_all([self._parsed(self._of_folder)]) if self._of_folder else None
        cell = record[columns.labels[0]]
        if self._options.multi_label:
            return self._one_or_all(
                [self._label_in(part, spellings) for part in self._parts(record)]
            )
        if isinstance(cell, list):
            return self._one_or_all([self._label_in(part, spellings) for part in cell])
        return self._label_in(cell, spellings)

    def _label_in(self, cell: Cell, spellings: Spellings) -> Label | None:
        label = self._parsed(text := as_text(cell))
        if isinstance(label, int | float) and not isinstance(cell, cells.Number):
            spellings.add(cells.with_decimal_point(text, ";") if "," in text else text)
        return label

    def _one_or_all(self, labels: Sequence[Label | None]) -> Labels:
        if self._options.multi_label:
            return list(dict.fromkeys(label for label in labels if label is not None))
        if len(labels) > 1:
            raise ValueError("the row has several labels. Add --multi-label")
        return labels[0] if labels else None

    def _parse(self, text: str) -> Label | None:
        labels = self._options
        # Under --classes a label is a name first, so "1.10" must stay as it is written.
        kind = "text" if labels.classes and labels.label_type == "auto" else labels.label_type
        if text and self._are_folders:
            return cells.as_class_name(text, kind)
        return cells.as_label(text, kind, self._columns.delimiter or ",") if text else None

    def _hot(self, record: Sequence[Cell], notes: ManifestNotes) -> list[str]:
        hot = []
        for index, name in self._columns.one_hot.items():
            text = as_text(record[index]).lower()
            if text not in _HOT and text not in _COLD and cells.is_number(text.replace(",", ".")):
                text = repr(float(text.replace(",", "."))).removesuffix(".0")
            if text in ("0", "-1") and text not in self._negatives:
                self._negatives.add(text)
                if len(self._negatives) == 2:
                    notes.findings.append(Finding("suspect_labels", _BOTH_NEGATIVES))
            if text in _HOT:
                hot.append(cells.normal(name))
            elif text not in _COLD:
                raise Reject(
                    "bad_label",
                    f"column {quoted(name)} holds {quoted(text)}, not 0 or 1. To store such "
                    "numbers, use --feature-columns in place of --one-hot-columns.",
                )
        return hot

    def _matches(self, record: Sequence[Cell], key: str) -> list[str]:
        assert self._pattern
        places = [as_text(record[index]) for index in self._columns.labels[:1]]
        if self._manifest.made_up_columns or (self._is_ragged and not any(places)) or not places:
            places += [key, paths.name(key)]
        for text in places:
            if found := [match[1] for match in self._pattern.finditer(text) if match[1]]:
                return found if self._options.multi_label else found[:1]
        if not any(places):
            return []
        shown = quoted(places[-2] if len(places) > 1 else places[0])
        raise Reject("bad_label", f"--label-pattern finds no label in {shown}.")

    def _parts(self, record: Sequence[Cell]) -> list[Cell]:
        first = self._columns.labels[0]
        if not self._is_ragged:
            return self._listed(record[first])
        listed = [
            cell for i, cell in enumerate(record) if i >= first and i not in self._other_columns
        ]
        return [part for cell in listed for part in self._listed(cell)]

    def _listed(self, cell: Cell) -> list[Cell]:
        separator = self._columns.label_separator
        if separator is None:
            return [cell]
        is_plain = isinstance(cell, str) and not cell.lstrip().startswith("[")
        if is_plain and not self._options.label_separator:
            # Had the first rows held one of these marks, it would have been the separator.
            likelier = cells.LIST_SEPARATORS.partition(separator)[0]
            if mark := next((mark for mark in likelier if mark in str(cell)), None):
                raise ValueError(
                    f"{quoted(cell)} has a {mark!r}, which the first rows' labels have not. "
                    "Say what separates labels with --label-separator"
                )
        return cells.as_list(cell, separator)
