"""Finds a table's labels. A guess that could be wrong is a question or a finding, never silent."""

import re

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import folded
from beam_tfrec.manifest.chunks import ManifestNotes
from beam_tfrec.manifest.tables.columns import unused
from beam_tfrec.manifest.tables.columns.roles import ColumnMap
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.model import Finding
from beam_tfrec.model.splits import usual_name
from beam_tfrec.options import Options

# A column with any other name may be the label, and must not be dropped in silence.
_NEVER_A_LABEL = re.compile(
    r"|unnamed.*|index|name|stem|description|notes?|comments?|source|license|.*url|width|height|size"
    r"|date|time|fold|weight|checksum|md5|sha\d*|version|(image/)?(filename|sourceid)"
    r"|(|g|p|s|u|gu|uu|row|image|img|photo|file|frame|sample|item|record|user|patient|subject|case"
    r"|study|series|video|scene|object|instance|lesion|unique)u?id"
)
_ENDS_IN_THE_WORD_ID = re.compile(r".*(?:[\s_.-][iI][dD]|[a-z0-9]I[dD])")
_NAMES_A_LABEL = re.compile(r"(labels?|class|category)$")
_FEWEST_ROWS_THAT_COUNT = 3


def may_be_label(table: TableSample, index: int) -> bool:
    name = table.names[index]
    if _NEVER_A_LABEL.fullmatch(folded(name)) or unused.option_for(table, index):
        return False
    # "covid" is a label and "species_id" may be one, but not where every row has its own.
    values = table.texts(index)
    is_unique = len(set(values)) == len(values) and not set(values) <= {"0", "1"}
    return not (folded(name).endswith("id") and is_unique)


class LabelChooser:
    """Chooses a table's label columns and their separator, or asks where it cannot tell."""

    def __init__(
        self, table: TableSample, columns: ColumnMap, options: Options, notes: ManifestNotes
    ) -> None:
        self._table, self._columns, self._options, self._notes = table, columns, options, notes
        self._manifest = table.manifest

    def choose(self, must_ask: bool) -> None:
        columns, options = self._columns, self._options
        if options.columns.label_column is None and not options.tables.one_hot_columns:
            columns.labels = self._guess(must_ask)
        self._notes.class_names = list(columns.one_hot.values())
        if options.labels.multi_label and not options.tables.label_pattern:
            columns.label_separator = options.labels.label_separator or self._separator()
        if columns.labels and columns.labels == columns.split_by:
            self._report(
                "suspect_labels",
                "--split-by names the label, so the splits share no class. To give each split its "
                "share of every class, use --stratify instead.",
            )

    def _report(self, code: str, message: str, examples: list[str] | None = None) -> None:
        self._notes.findings.append(
            Finding(code, f"{self._manifest.path}: {message}", 1, examples or [])
        )

    def _guess(self, must_ask: bool) -> list[int]:
        table, columns = self._table, self._columns
        used = columns.used()
        ignored = set(map(folded, self._options.tables.ignore_columns))
        free = [
            index
            for index, name in enumerate(table.names)
            if index not in used
            and table.texts(index)
            and folded(name or str(index + 1)) not in ignored
        ]
        taken = {*columns.features, *columns.arrays.values(), *columns.views}
        taken |= {columns.single.get(role, -1) for role in ("path", "mask_path")}
        named = [index for index in table.usual("label") if index not in taken]
        if len(named) > 1 and folded(table.names[named[0]]) not in ("label", "labels"):
            raise self._manifest.error(
                None,
                f"{table.listed(named)} may each be the label. Choose with --label-column.",
                self._each_as_the_label(named),
            )
        nameless = self._without_coordinates([index for index in free if index in table.nameless])
        unknown = self._without_splits(
            [i for i in free if i not in table.nameless and self._may_be_label(i)]
        )
        if named:
            return named[:1]
        if self._manifest.label_column is not None:
            # A table may be joined to folders of classes only to choose among their images.
            asked = set(map(table.find, self._options.choices.columns))
            unknown = [index for index in unknown if index not in asked]
        if columns.objects and columns.objects.likely_class is not None:
            return [columns.objects.likely_class]
        if nameless and (found := self._among_nameless(nameless)):
            return found
        if unknown and not (self._options.tables.label_pattern or self._manifest.label):
            self._ask_which(unknown, must_ask)
        if self._manifest.label_column is not None:
            return [self._manifest.label_column]
        # With no header, rows further down may have labels where the first ones have none.
        has_a_box = len(nameless) < len(table.nameless.intersection(free))
        return [] if columns.has_header or columns.joins or has_a_box else [len(table.names)]

    def _without_coordinates(self, nameless: list[int]) -> list[int]:
        """Drops four numeric columns side by side, which in a table that nobody named are a box."""
        table = self._table
        if not self._manifest.is_found or self._options.labels.multi_label:
            return nameless
        numeric = [index for index in nameless if all(map(cells.is_number, table.texts(index)))]
        is_a_box = len(numeric) == 4 and numeric[-1] - numeric[0] == 3
        return [index for index in nameless if not (is_a_box and index in numeric)]

    def _may_be_label(self, index: int) -> bool:
        if index in self._columns.of_folders:
            # One file alone has one value there, and most partitions are days or batches.
            value = self._columns.of_folders[index] or ""
            if self._manifest.is_alone or not value[:1].isalpha():
                return False
        return may_be_label(self._table, index)

    def _without_splits(self, unknown: list[int]) -> list[int]:
        splits = [index for index in unknown if self._table.may_hold_splits(index)]
        if (
            splits
            and "split" not in self._columns.single
            and not self._options.columns.split_column
        ):
            raise self._manifest.error(
                None,
                f"{self._table.describe(splits[0])} seems to hold splits. If it does, name it "
                "with --split-column. If not, give --split-column none.",
                [
                    Advice(
                        f"If {self._table.describe(splits[0])} holds splits",
                        ["--split-column", self._table.spelled(splits[0])],
                    ),
                    Advice("If it holds no splits", ["--split-column", "none"]),
                ],
            )
        return [index for index in unknown if index not in splits]

    def _ask_which(self, unknown: list[int], must_ask: bool) -> None:
        table, columns = self._table, self._columns
        message = (
            f"no column has a usual name for labels. The table has {table.listed(unknown)}. Name "
            "the label with --label-column, or give --label-column none."
        )
        advice = self._each_as_the_label(unknown)
        if len(unknown) > 1 and all(
            set(table.texts(i)) <= {"0", "1", "-1", "0.0", "1.0"} for i in unknown
        ):
            span = f"{table.as_argument(unknown[0])}..{table.as_argument(unknown[-1])}"
            message += f" If each column is a class, give --one-hot-columns {span}."
            flags = ["--one-hot-columns", "..".join(table.spelled(unknown[i]) for i in (0, -1))]
            rows = zip(*map(table.cells, unknown), strict=True)
            if any(sum(cell in ("1", "1.0") for cell in row) > 1 for row in rows):
                flags.append("--multi-label")
            advice = [Advice("If each column is a class", flags)]
        has_other_use = (
            columns.kept
            or columns.split_by
            or columns.single.keys() - {"path", "split", "partition"}
        )
        is_lone = len(unknown) == 1 and not _ENDS_IN_THE_WORD_ID.fullmatch(table.names[unknown[0]])
        must_ask |= any(_NAMES_A_LABEL.search(folded(table.names[index])) for index in unknown)
        if (
            (is_lone or must_ask)
            and not has_other_use
            and usual_name(self._manifest.split) != "test"
        ):
            no_labels = Advice("If the table has no labels", ["--label-column", "none"])
            raise self._manifest.error(None, message, [*advice, no_labels])
        self._report("unused_data", message, list(map(table.name, unknown[:5])))

    def _each_as_the_label(self, indexes: list[int]) -> list[Advice]:
        table = self._table

        def unlikeness(index: int) -> tuple[bool, bool]:
            """A sort key that puts last the columns that are constant, or that never repeat."""
            values = set(map(repr, table.cells(index)))
            return len(values) == 1, len(values) == len(table.rows)

        return [
            Advice(
                f"If {table.describe(index)} is the label", ["--label-column", table.spelled(index)]
            )
            for index in sorted(indexes, key=unlikeness)[:3]
        ]

    def _among_nameless(self, free: list[int]) -> list[int]:
        table, path = self._table, self._columns.single.get("path", 0)
        if free[0] < path and table.counts_rows(free[0]):
            if len(free) == 1 and len(table.rows) >= _FEWEST_ROWS_THAT_COUNT:
                raise self._manifest.error(
                    None,
                    f"{table.describe(free[0])} looks like a row number, so it may not be a "
                    f"label. Say which: --label-column {table.as_argument(free[0])} or "
                    "--label-column none.",
                )
            free = free[1:] or free
        if len(free) > 1 and not self._options.labels.multi_label:
            raise self._manifest.error(
                None,
                f"there is no header, and {table.listed(free)} may each be the label. Choose one, "
                f"as in --label-column {table.as_argument(free[-1])}, or use all of them with "
                "--multi-label.",
                self._each_as_the_label(self._outside_any_box(free)),
            )
        if table.names_images(free[0]) and not self._options.tables.label_pattern:
            column = table.as_argument(free[0])
            raise self._manifest.error(
                None,
                f"{table.describe(free[0])} names images. Say what it is: --mask-column {column}, "
                f"--label-column {column} or --label-column none.",
                [Advice(f"If {table.describe(free[0])} names masks", ["--mask-column", column])],
            )
        return free

    def _outside_any_box(self, free: list[int]) -> list[int]:
        """The columns that cannot be a box's numbers.

        Of five numbers the class is the first or the last. Of more, nothing can be told.
        """
        numeric = [index for index in free if all(map(cells.is_number, self._table.texts(index)))]
        if len(numeric) < 4:
            return free
        ends = [numeric[0], numeric[-1]] if len(numeric) == 5 else []
        return [index for index in free if index not in numeric] or ends

    def _separator(self) -> str | None:
        """What separates the labels in a cell, or None where labels come one to a column."""
        if len(self._columns.labels) > 1:
            return None
        texts = [
            text for i in self._columns.labels for text in self._table.texts(i) if text[0] != "["
        ]
        if marks := [mark for mark in cells.LIST_SEPARATORS if any(mark in text for text in texts)]:
            return marks[0]
        phrases = sorted({text for text in texts if " " in text})
        words = [word for phrase in phrases for word in phrase.split()]
        if not phrases or set(words) & set(texts) or all(map(cells.is_number, words)):
            return " "
        # No word of a phrase is a label by itself. "No Finding" is a name; "haze primary" is two.
        if any(word[0].isupper() for word in words):
            self._notes.detected.append(f"{self._manifest.path}: {quoted(phrases[0])} is one label")
            return "|"
        if len(set(words)) == len(words) and len(set(texts)) > 1:
            self._report(
                "suspect_labels",
                f"{quoted(phrases[0])} was split at its spaces, but may be one label. Say what "
                "separates labels: --label-separator space, or --label-separator '|'.",
                phrases[:5],
            )
        return " "
