"""Fits a packed format to the table reader, which then treats it as it does any table."""

import dataclasses
import shlex
from collections.abc import Collection, Iterable, Mapping

from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.manifest.cells import folded
from beam_tfrec.manifest.parts import Batch, Manifest, ManifestNotes
from beam_tfrec.model import Finding, Rejection
from beam_tfrec.options import Options


def with_columns(options: Options, **usual: str | None) -> Options:
    """The columns that a format knows, unless an option has named others."""
    if options.tables.one_hot_columns:
        usual.pop("label_column", None)
    if options.columns.path_template:
        usual.pop("path_column", None)
    unset = {name: it for name, it in usual.items() if getattr(options.columns, name) is None}
    return dataclasses.replace(options, columns=dataclasses.replace(options.columns, **unset))  # type: ignore[arg-type]


def account_for_images(
    manifest: Manifest, images: Iterable[str], options: Options, notes: ManifestNotes
) -> None:
    """Reports the columns that hold images and play no part."""
    notes.stored_columns = {
        name: "image" if part == "path" else part for name, part in notes.stored_columns.items()
    }
    ignored = set(map(folded, options.tables.ignore_columns))
    reported: Collection[str] = {name for it in notes.findings for name in it.examples}
    for name in images:
        if name in notes.unused_columns and name not in reported and folded(name) not in ignored:
            column = shlex.quote(name)
            message = (
                f"{manifest.path}: {quoted(name)} holds images, and is not stored. Store it with "
                f"--mask-column {column}, or leave it out on purpose with "
                f"--ignore-columns {column}."
            )
            if manifest.is_found:
                raise UsageError(message)
            notes.findings.append(Finding("unused_data", message, 1, [name]))


def with_rejections(batch: Batch, by_line: Mapping[int, Rejection]) -> Batch:
    """They say more than the blank cell that the table reader saw."""
    for row in batch.rows if by_line else ():
        row.rejection = by_line.get(row.origin.line or 0, row.rejection)
    for waiting in batch.unjoined if by_line else ():
        waiting.rejection = by_line.get(waiting.origin.line or 0, waiting.rejection)
    return batch


def ignoring(options: Options, column: str) -> Options:
    """A column of our own making is there for options to name, and is never guessed at."""
    ignored = (*options.tables.ignore_columns, column)
    return dataclasses.replace(
        options, tables=dataclasses.replace(options.tables, ignore_columns=ignored)
    )


def with_mask(options: Options, name: str | None) -> Options:
    kinds = dataclasses.replace(options.kinds, mask_column=options.kinds.mask_column or name)
    return dataclasses.replace(options, kinds=kinds)
