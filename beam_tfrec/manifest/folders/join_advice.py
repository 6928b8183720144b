"""The --join that would give a table's labels to pairs of images, which no table lists."""

import re
from collections.abc import Collection, Iterator

from beam_tfrec.errors import Advice
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.folders.index import stem_of
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.storage import paths

_MOST_TABLES = 2


def for_unread_tables(listing: Survey, files: Collection[str]) -> Iterator[Advice]:
    """Yields a --join for unread tables.

    The first row suggests the column to join on, and a trial shows whether the other rows fit.
    """
    if listing.options.tables.join or not listing.options.kinds.image_columns:
        return
    tables = sorted(path for path in files if path.lower().endswith((".csv", ".tsv")))
    for path in tables[:_MOST_TABLES]:
        lines = listing.start_of(path).decode("utf-8-sig", "replace").splitlines()[:2]
        rows = [[cell.strip('" ') for cell in re.split(r"[,;\t]", line)] for line in lines]
        if len(rows) != 2:
            continue
        for column, cell in zip(*rows, strict=False):
            if re.fullmatch(r"\w[\w -]*", column) and (ours := _column_with(listing, cell)):
                flags = ["--join", path, "--join-on", f"{ours}={column}"]
                yield Advice(f"To join {listing.relative(path)}", flags)
                break


def _column_with(listing: Survey, cell: str) -> str | None:
    """The folder's column in which some image has this cell."""
    if listing.index.with_stem(normal(cell)):
        return "stem"
    if any(image.name == cell for image in listing.index.with_stem(stem_of(paths.name(cell)))):
        return "name"
    return "path" if listing.index.at(listing.root.file(cell)) else None
