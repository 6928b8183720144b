"""Several rows as one: a set's views, a record's fragments, or the labels of merged duplicates."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from beam_tfrec.errors import Reject, quoted
from beam_tfrec.fields.field import FileField
from beam_tfrec.limits import MAX_VIEWS
from beam_tfrec.model import Label, Labels, Meta, Rejection, Row

SHARED_BY_A_SET = ("split", "label", "split_by", "partition")


def share(rows: list[Row], name: str) -> Iterator[tuple[Row, Row]]:
    """Gives every row the value that the first one has for a member. Yields those that differed."""
    given = [row for row in rows if getattr(row, name) not in (None, [])]
    if not given:
        return
    for row in rows:
        if getattr(row, name) not in (None, [], getattr(given[0], name)):
            yield given[0], row
        setattr(row, name, getattr(given[0], name))


def as_set(rows: list[Row]) -> Row:
    first, meta = rows[0], _joined_meta(rows)
    has_checksums = all(row.inputs.checksums for row in rows)
    inputs = replace(
        first.inputs,
        images=tuple(ref for row in rows for ref in row.inputs.images),
        checksums=tuple(
            row.inputs.checksums[0] for row in rows if has_checksums for _ in row.inputs.images
        ),
    )
    rejection = next((row.rejection for row in rows if row.rejection), None) or _gap_in(meta, rows)
    if len(rows) > MAX_VIEWS:
        rejection = Rejection("too_large", f"the set has {len(rows):,} views, over {MAX_VIEWS:,}.")
    joined = tuple(row.origin for row in rows[1:])
    return replace(
        first, key=first.record_key, inputs=inputs, meta=meta, rejection=rejection, joined=joined
    )


def are_derived(rows: list[Row]) -> bool:
    return all(row.inputs.part for row in rows)


def as_whole(rows: list[Row], fields: Sequence[FileField], merges: bool = False) -> Row:
    """Joins fragments into one row. With `merges`, each kept column lists them in order."""
    inputs, in_order, misfit = next(filter(None, (field.join(rows) for field in fields)))
    meta = _joined_meta(in_order) if merges else rows[0].meta
    gap = _gap_in(meta, rows) if merges and meta else None
    rejection = next((row.rejection for row in rows if row.rejection), gap or misfit)
    joined = tuple(row.origin for row in rows[1:])
    return replace(rows[0], inputs=inputs, meta=meta, rejection=rejection, joined=joined)


def complete(row: Row, fields: Sequence[FileField]) -> None:
    if row.rejection:
        return
    try:
        for field in fields:
            field.complete(row)
    except Reject as reject:
        row.rejection = reject.rejection


def as_merged(rows: list[Row]) -> Row:
    """Merges the rows of one image. Their labels become a list, and so does each kept column.

    The lists are sorted together, so the order of the manifest's rows does not show in them.
    """
    first, ordered = rows[0], sorted(rows, key=_by_values)
    meta, label, fault = _joined_meta(ordered), first.label, None
    if not any(isinstance(row.label, float) for row in rows):
        label = list(
            dict.fromkeys(own_label for row in ordered for own_label in _as_list(row.label))
        )
    # One list has no neighbour to fall out of step with, and neither has one label for all.
    has_own_labels = any(row.label != first.label for row in rows)
    if len(meta) > 1 or has_own_labels:
        fault = _gap_in(meta, rows) or _out_of_step(rows, has_own_labels)
    rejection = next((row.rejection for row in rows if row.rejection), fault)
    joined = tuple(row.origin for row in rows[1:])
    return replace(first, label=label, meta=meta, rejection=rejection, joined=joined)


def _as_list(value: Labels) -> list[Label]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _by_values(row: Row) -> list[list[tuple[bool, Label]]]:
    values = [row.label, *(value for _, value in sorted((row.meta or {}).items()))]
    return [[(isinstance(item, str), item) for item in _as_list(value)] for value in values]


def _out_of_step(rows: list[Row], has_own_labels: bool) -> Rejection | None:
    """Values that differ between rows belong to their labels, which a record holds once each."""
    if not has_own_labels or all(repr(row.meta) == repr(rows[0].meta) for row in rows):
        return None
    labels = [_as_list(row.label) for row in rows]
    values = (_as_list(value) for row in rows for value in (row.meta or {}).values())
    has_one_of_each = {*map(len, labels), *map(len, values)} == {1}
    if has_one_of_each and len({labels_of_row[0] for labels_of_row in labels}) == len(rows):
        return None
    return Rejection(
        "bad_meta",
        "its rows do not have one label and one value each, with no label twice, so the merged "
        "lists would not line up. Keep the label as a column too, with --keep-columns and "
        "--label-column none, or make a record of each row with --key-column.",
    )


def _joined_meta(rows: list[Row]) -> Meta:
    meta: dict[str, list[Label]] = {}
    for row in rows:
        for name, value in (row.meta or {}).items():
            meta.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return dict(meta)


def _gap_in(meta: Meta, rows: list[Row]) -> Rejection | None:
    """A list has no blank, so leaving one out would give a view its neighbour's value."""
    for name, row in itertools.product(meta, rows):
        if name not in (row.meta or {}):
            return Rejection(
                "blank",
                f"{quoted(name)} is blank at {row.place}, but not for all rows of its record. "
                "Fill it in, or remove the column from --keep-columns.",
            )
    return None
