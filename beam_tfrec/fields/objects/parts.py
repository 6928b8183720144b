"""A table has a row for each object. Here the rows of one image become one."""

from msgspec.structs import replace

from beam_tfrec.fields.field import Joined
from beam_tfrec.model import Annotations, Rejection, Row


def joined(rows: list[Row]) -> Joined:
    """Objects are sorted, so that the order of a table's rows does not change a record."""
    ordered = sorted(rows, key=_rank)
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
    return Joined(replace(rows[0].inputs, annotations=whole), ordered, _misfit(rows, whole))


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
