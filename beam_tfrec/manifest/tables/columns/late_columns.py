"""Columns that the first rows did not have, or left blank, and that a later row fills.

The first rows chose each column's role. A late column got none, so it is classified when its
first value comes: one that would have been the label, the split or the key stops the build.
"""

import re

from beam_tfrec.errors import quoted
from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.chunks import Manifest, ManifestNotes
from beam_tfrec.manifest.tables.columns import unused
from beam_tfrec.manifest.tables.columns.label_columns import may_be_label
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES, VAGUE_SPLIT_NAMES, ColumnMap
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.model import Finding
from beam_tfrec.options import Options

# As WebDataset and TFRecords name the label of an image. Late objects have an error of their own.
_EMBEDDED_LABEL = re.compile(r"cls|(?!.*object/).*[/.]label")


def judge(
    manifest: Manifest,
    columns: ColumnMap,
    options: Options,
    notes: ManifestNotes,
    name: str,
    cell: Cell,
) -> bool:
    """Classifies a late column by its first value, and adds any finding to `notes`.

    Returns False if `cell` is blank, and so tells nothing. Raises ValueError if the column would
    have had a role.
    """
    table = TableSample(manifest, [name], [[cell]])
    if not table.is_filled(0):
        return False
    if columns.awaits_join or folded(name) in map(folded, options.tables.ignore_columns):
        return True
    if role := _role_it_would_have(table, columns, options):
        raise ValueError(
            f"the first rows have no {quoted(name)}. Give --{role}-column {table.as_argument(0)}, "
            f"or ignore the column with --ignore-columns {table.as_argument(0)}"
        )
    findings = unused.of_a_late_column(table, options)
    if not findings and _lacks_labels(columns, options) and may_be_label(table, 0):
        message = (
            f"{manifest.path}: {quoted(name)} is blank in the first rows, so it is ignored. If it "
            f"is the label, give --label-column {table.as_argument(0)}. If there is no label, "
            "give --label-column none."
        )
        findings = [Finding("unused_data", message, 1, [name])]
    notes.findings += findings
    return True


def _lacks_labels(columns: ColumnMap, options: Options) -> bool:
    has_some = columns.labels or columns.one_hot or options.tables.label_pattern
    return not has_some and options.columns.label_column is None


def _role_it_would_have(table: TableSample, columns: ColumnMap, options: Options) -> str | None:
    name = folded(table.names[0])
    is_label = name in USUAL_NAMES["label"] or _EMBEDDED_LABEL.fullmatch(name)
    if is_label and _lacks_labels(columns, options):
        return "label"
    for role in ("split", "key"):
        is_open = role not in columns.single and getattr(options.columns, f"{role}_column") is None
        is_sure = name not in VAGUE_SPLIT_NAMES or table.split_likeness(0)
        if is_open and name in USUAL_NAMES[role] and is_sure:
            return role
    return None
