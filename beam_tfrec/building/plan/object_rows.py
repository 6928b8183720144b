"""A table has a row for each object. Here the rows of one image become one."""

from msgspec.structs import replace

from beam_tfrec.building.plan import sets
from beam_tfrec.model import Annotations, Rejection, Row


def are_partial(rows: list[Row]) -> bool:
    return all(row.inputs.annotations and row.inputs.annotations.is_partial for row in rows)


def as_one_image(rows: list[Row], merges: bool = False) -> Row:
    """Objects are sorted, so that the order of a table's rows does not change a record.

    With `merges`, each kept column becomes a list in that order.
    """
    first, ordered = rows[0], sorted(rows, key=_rank)
    parts = list(map(_part, ordered))
    whole = Annotations(
        "",
        max(it.height for it in parts),
        max(it.width for it in parts),
        [it for part in parts for it in part.objects],
        sum(it.left_out for it in parts),
        any(it.is_relative for it in parts if it.objects),
        any(it.has_difficult for it in parts),
    )
    kept = sets.as_merged(ordered) if merges else first
    rejection = next((row.rejection for row in rows if row.rejection), kept.rejection)
    return replace(
        first,
        inputs=replace(first.inputs, annotations=whole),
        meta=kept.meta,
        rejection=rejection or _misfit(rows, whole),
        joined=tuple(row.origin for row in rows[1:]),
    )


def _part(row: Row) -> Annotations:
    assert row.inputs.annotations
    return row.inputs.annotations


def _rank(row: Row) -> tuple[list[tuple[object, ...]], str]:
    objects = [
        (it.left, it.top, it.width, it.height, it.category or 0, it.name, repr(it))
        for it in _part(row).objects
    ]
    return list(objects), repr(row.meta)


def _misfit(rows: list[Row], whole: Annotations) -> Rejection | None:
    for row in rows:
        part = _part(row)
        if part.height not in (0, whole.height) or part.width not in (0, whole.width):
            return Rejection(
                "bad_annotation",
                f"{row.place} says that the image is {part.height} x {part.width}, and another of "
                "its rows does not. Correct them, or give those columns to --ignore-columns.",
            )
        if part.objects and part.is_relative != whole.is_relative:
            return Rejection(
                "bad_annotation",
                f"{row.place} gives its box in pixels, and another table gives fractions.",
            )
    return None
