"""A table has a row for each object. Here the rows of one image become one."""

from msgspec.structs import replace

from beam_tfrec.fields.field import Joined
from beam_tfrec.model import Annotations, Rejection, Row


def joined(rows: list[Row]) -> Joined:
    """Joins the fragments of one image.

    Objects are sorted, so that the order of a table's rows does not change a record.
    """
    ordered = sorted(rows, key=_rank)
    fragments = list(map(_fragment, ordered))
    whole = Annotations(
        "",
        max(fragment.height for fragment in fragments),
        max(fragment.width for fragment in fragments),
        [thing for fragment in fragments for thing in fragment.objects],
        sum(fragment.left_out for fragment in fragments),
        any(fragment.is_relative for fragment in fragments if fragment.objects),
        any(fragment.has_difficult for fragment in fragments),
    )
    return Joined(replace(rows[0].inputs, annotations=whole), ordered, _misfit(rows, whole))


def _fragment(row: Row) -> Annotations:
    assert row.inputs.annotations
    return row.inputs.annotations


def _rank(row: Row) -> tuple[list[tuple[object, ...]], str]:
    objects = [
        (box.left, box.top, box.width, box.height, box.category or 0, box.name, repr(box))
        for box in _fragment(row).objects
    ]
    return list(objects), repr(row.meta)


def _misfit(rows: list[Row], whole: Annotations) -> Rejection | None:
    for row in rows:
        fragment = _fragment(row)
        if fragment.height not in (0, whole.height) or fragment.width not in (0, whole.width):
            return Rejection(
                "bad_annotation",
                f"{row.place} says that the image is {fragment.height} x {fragment.width}, and "
                "another of its rows does not. Correct them, or give those columns to "
                "--ignore-columns.",
            )
        if fragment.objects and fragment.is_relative != whole.is_relative:
            return Rejection(
                "bad_annotation",
                f"{row.place} gives its box in pixels, and another table gives fractions.",
            )
    return None
