"""The columns that --join adds to a manifest's own."""

import itertools

from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.tables.columns import ColumnMap, Join
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.options import Options
from beam_tfrec.storage import paths


def stem_of(path: str) -> str:
    return paths.name(path).partition(".")[0]


def keyed(table: TableSample, columns: ColumnMap, options: Options) -> ColumnMap:
    """Sets a joined table's key column, which is the only role that matters before the join."""
    columns.single["key"] = table.require("join_on", str(options.columns.key_column))
    return columns


def extend(table: TableSample) -> list[Join]:
    """Adds the columns of the joined tables to a sample, after its own.

    Each is known as STEM.N and STEM.NAME, and by its plain name if no earlier column has that.
    """
    joins = []
    for joined in table.manifest.joined:
        key = table.require("join_on", joined.left)
        stem, width = stem_of(joined.path), len(table.names)
        for number, name in enumerate(joined.names, 1):
            by_place, by_name = f"{stem}.{number}", f"{stem}.{name or number}"
            if number - 1 == joined.key:
                table.add_column("", by_place, by_name)
                continue
            is_free = name and table.find(name) is None
            index = table.add_column(name if is_free else by_name, by_place, by_name)
            if not joined.has_header:
                table.nameless.add(index)
        # Only what each column looks like matters here, so the rows need not be partners.
        partners = (
            [None if i == joined.key else cell for i, cell in enumerate(row)]
            for row in joined.sample
        )
        table.rows = [
            [*own[:width], *[None] * (width - len(own)), *added]
            for own, added in itertools.zip_longest(table.rows, partners, fillvalue=list[Cell]())
        ]
        joins.append(Join(key, len(joined.names)))
    return joins


def rivals(table: TableSample, columns: ColumnMap, options: Options) -> list[tuple[str, int, int]]:
    """The guessed label and split columns that a joined table has too, and must agree on."""
    guessed = {
        "label_column": columns.labels[:1],
        "split_column": [columns.single.get("split", -1)],
    }
    ignored = set(map(folded, options.tables.ignore_columns))
    return [
        (option, own, other)
        for option, taken in guessed.items()
        if getattr(options.columns, option) is None
        for own in taken
        if table.manifest.made_up_columns <= own < len(table.names) and table.names[own]
        for joined in table.manifest.joined
        if (other := table.find(f"{stem_of(joined.path)}.{table.names[own]}")) not in (None, own)
        and other is not None
        and table.names[other]
        and folded(table.names[other]) not in ignored
    ]
