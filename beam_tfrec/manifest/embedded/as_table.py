"""Fits a format with embedded images to the table reader, which treats it as any table."""

import dataclasses
import shlex
from collections.abc import Collection, Iterable, Mapping

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest.cells import folded
from beam_tfrec.manifest.chunks import Batch, Manifest, ManifestNotes
from beam_tfrec.model import Finding, Rejection
from beam_tfrec.options import Options


def with_columns(options: Options, **usual: str | None) -> Options:
    """The options with the columns that a format knows, unless an option has named others."""
    if options.tables.one_hot_columns:
        usual.pop("label_column", None)
    if options.columns.path_template:
        usual.pop("path_column", None)
    unset = {
        name: column for name, column in usual.items() if getattr(options.columns, name) is None
    }
    return dataclasses.replace(options, columns=dataclasses.replace(options.columns, **unset))  # type: ignore[arg-type]


def account_for_images(
    manifest: Manifest, images: Iterable[str], options: Options, notes: ManifestNotes
) -> None:
    """Reports the columns that hold images and have no role."""
    notes.stored_columns = {
        name: "image" if role == "path" else role for name, role in notes.stored_columns.items()
    }
    ignored = set(map(folded, options.tables.ignore_columns))
    reported: Collection[str] = {name for finding in notes.findings for name in finding.examples}
    for name in images:
        if name in notes.unused_columns and name not in reported and folded(name) not in ignored:
            column = shlex.quote(name)
            message = (
                f"{manifest.path}: the column {quoted(name)} holds images, but is ignored. Store "
                f"it with --mask-column {column}, or confirm that it is not needed with "
                f"--ignore-columns {column}."
            )
            if manifest.is_found:
                raise UsageError(message)
            notes.findings.append(Finding("unused_data", message, 1, [name]))


def with_rejections(batch: Batch, by_line: Mapping[int, Rejection]) -> Batch:
    """Gives rows the format's own rejections, which say more than the table reader's "blank"."""
    if not by_line:
        return batch
    for row in batch.rows:
        row.rejection = by_line.get(row.origin.line or 0, row.rejection)
    for waiting in batch.unjoined:
        waiting.rejection = by_line.get(waiting.origin.line or 0, waiting.rejection)
    return batch


def ignoring(options: Options, column: str) -> Options:
    """The options with a column of our own making ignored, so that it is never guessed at."""
    ignored = (*options.tables.ignore_columns, column)
    return dataclasses.replace(
        options, tables=dataclasses.replace(options.tables, ignore_columns=ignored)
    )


def with_mask(options: Options, name: str | None) -> Options:
    kinds = dataclasses.replace(options.kinds, mask_column=options.kinds.mask_column or name)
    return dataclasses.replace(options, kinds=kinds)
