"""The --join that would give a table's labels to pairs of images, which no table lists."""

import re
from collections.abc import Collection, Iterator

from beam_tfrec.errors import Advice
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.folders.index import stem_of
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.storage import paths

_MOST_TABLES = 2


def for_unread_tables(survey: Survey, files: Collection[str]) -> Iterator[Advice]:
    """The first row suggests the column to join on. A trial shows whether the others fit."""
    if survey.options.tables.join or not survey.options.kinds.image_columns:
        return
    tables = sorted(path for path in files if path.lower().endswith((".csv", ".tsv")))
    for path in tables[:_MOST_TABLES]:
        lines = survey.start_of(path).decode("utf-8-sig", "replace").splitlines()[:2]
        rows = [[cell.strip('" ') for cell in re.split(r"[,;\t]", line)] for line in lines]
        for column, cell in zip(*rows, strict=False) if len(rows) == 2 else ():
            if re.fullmatch(r"\w[\w -]*", column) and (ours := _column_with(survey, cell)):
                flags = ["--join", path, "--join-on", f"{ours}={column}"]
                yield Advice(f"To join {survey.relative(path)}", flags)
                break


def _column_with(survey: Survey, cell: str) -> str | None:
    """The folder's column in which some image has this cell."""
    if survey.index.with_stem(normal(cell)):
        return "stem"
    if any(image.name == cell for image in survey.index.with_stem(stem_of(paths.name(cell)))):
        return "name"
    return "path" if survey.index.at(survey.root.file(cell)) else None
