"""Decides which column has which role, from the options, the usual names and the first rows."""

import dataclasses
import math
import re
from collections.abc import Collection, Sequence

from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import cells
from beam_tfrec.manifest.cells import Cell, folded
from beam_tfrec.manifest.chunks import JoinContext, Manifest, ManifestNotes
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.tables.columns import implied, join_columns, unused
from beam_tfrec.manifest.tables.columns.label_columns import LabelChooser
from beam_tfrec.manifest.tables.columns.object_columns import choose_objects
from beam_tfrec.manifest.tables.columns.roles import (
    LINE,
    USUAL_TIMES,
    VAGUE_SPLIT_NAMES,
    ColumnMap,
    TemplateSegment,
    single_options,
    template_segments,
)
from beam_tfrec.manifest.tables.sample import TableSample
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

# Looking for a typo compares a name with every column, and only the first error is shown.
_MOST_SUGGESTIONS = 3
_MOST_COLUMNS_TRIED = 20

_BOUND = re.compile(r"^(start|begin|end|stop|onset|(first|last)frame)|(start|begin|end|stop)$")


class ColumnChooser:
    """Works out the ColumnMap of one manifest, and says in `notes` what it found."""

    def __init__(
        self,
        manifest: Manifest,
        options: Options,
        columns: ColumnMap,
        sample: Sequence[Sequence[Cell]],
    ) -> None:
        self._manifest = manifest
        self._options = options
        self._given = given = implied.extended(columns, manifest, options)
        if given.of_folders:
            own, blanks = len(columns.names), [None] * len(given.names)
            padded = ([*row[:own], *blanks][: len(given.names)] for row in sample)
            sample = list(map(given.with_folder_cells, padded))
        self._table = TableSample(manifest, given.names, sample)
        if not columns.has_header:
            self._table.nameless = set(range(len(columns.names)))
        self._columns = ColumnMap(self._table.names, given.has_header, given.delimiter)
        self._columns.of_folders, self._columns.of_path = given.of_folders, given.of_path
        self._may_lack_columns = False
        self._absent = 0
        self.notes = ManifestNotes()

    def choose(
        self, form: str, may_lack_columns: bool = False, must_ask: bool = False
    ) -> ColumnMap:
        """Gives each column its role, and returns the map.

        With `may_lack_columns`, a row that lacks a column has a blank there. With `must_ask`, a
        table whose label has no usual name is refused, not built without one.
        """
        columns, options, manifest = self._columns, self._options, self._manifest
        if manifest.is_joined:
            return self._deferred(join_columns.keyed(self._table, columns, options))
        columns.joins = join_columns.extend(self._table)
        self._may_lack_columns = may_lack_columns and not columns.joins
        self._take_named()
        choose_objects(self._table, columns, options)
        self._find_content()
        for role in ("split", "key"):
            if getattr(options.columns, f"{role}_column") is None:
                self._find_by_name(role)
        if "split" not in columns.single and options.columns.split_column is None:
            self._find_split_by_content()
        LabelChooser(self._table, columns, options, self.notes).choose(
            must_ask or manifest.needs_every_column
        )
        unused.account_for(
            self._table, columns, self._gather("ignore_columns"), options, self.notes
        )
        if options.cuts.clip_frames and len(columns.times) < 2:
            self._refuse_other_times()
        columns.rivals = join_columns.rivals(self._table, columns, options)
        for name in options.choices.columns:
            if (index := self._table.find(name)) is not None:
                columns.asked[name] = index
            elif self._may_lack_columns:
                columns.asked[name] = self._table.add_column(name)
        self._describe(form)
        return self._deferred(columns) if columns.joins else columns

    def _deferred(self, columns: ColumnMap) -> ColumnMap:
        """The map for reading the cells as they are. Their roles wait in the notes for the join."""
        manifest, given = self._manifest, self._given
        self.notes.joins[manifest.path, manifest.number] = JoinContext(manifest, columns)
        return dataclasses.replace(given, awaits_join=True)

    def _describe(self, form: str) -> None:
        columns, table = self._columns, self._table
        roles = [*columns.single.items(), *(("label", index) for index in columns.labels[:3])]
        # A folder's made-up columns are named after their roles, as "mask" for mask_path, or not at
        # all. Reporting them would tell nobody anything.
        made_up = table.names[: self._manifest.made_up_columns]
        found = [
            f"{role} from {table.describe(i)}"
            for role, i in roles
            if i < len(table.names) and not (i < len(made_up) and role.startswith(made_up[i]))
        ]
        if columns.objects and columns.objects.box:
            units = "fractions" if columns.objects.is_relative else "pixels"
            box = table.listed(columns.objects.box)
            found.append(f"boxes ({columns.objects.format}, in {units}) from {box}")
        used = f"; {', '.join(found) or 'no labels'}" if found or not made_up else ""
        self.notes.detected.append(f"{self._manifest.path}: {form}{used}")

    def _lookup(self, option: str, name: str, is_optional: bool = False) -> int | None:
        """The index of the column that an option names.

        An optional column need only be in one manifest, as a test table has no labels.
        """
        if (index := self._table.find(name)) is not None:
            self.notes.columns[folded(name)] = ""
            return index
        self._absent += 1
        error = self._table.no_such_column(option, name, self._absent <= _MOST_SUGGESTIONS)
        if not is_optional or (self._manifest.is_alone and not self._may_lack_columns):
            raise error
        self.notes.columns[folded(name)] = str(error)
        return self._table.add_column(name) if self._may_lack_columns else None

    def _required(self, option: str, name: str) -> int:
        return self._lookup(option, name) or 0

    def _several(self, option: str, listed: str | None) -> list[int]:
        """The columns of a comma-separated list of names. A name may have a comma of its own."""
        if not listed or listed == "none":
            return []
        names = [listed] if self._table.find(listed) is not None else listed.split(",")
        return [self._required(option, name.strip()) for name in names]

    def _gather(self, option: str) -> list[int]:
        """The columns of an option that takes names, patterns such as f*, and ranges as a..c."""
        group = self._options.kinds if option == "feature_columns" else self._options.tables
        found: list[int] = []
        for pattern in getattr(group, option):
            first, dots, last = pattern.partition("..")
            if dots and self._table.find(pattern) is None:
                ends = [self._required(option, end) for end in (first, last)]
                found += range(min(ends), max(ends) + 1)
            elif matches := self._table.matching(pattern, [*self._columns.used(), *found]):
                found += matches
            elif (index := self._lookup(option, pattern, option == "ignore_columns")) is not None:
                found.append(index)
        return found

    def _template(self, option: str, spelled: str | None) -> list[TemplateSegment]:
        def column(name: str) -> int:
            is_line = name == "line" and self._table.find(name) is None
            return LINE if is_line else self._required(option, name)

        segments = template_segments(option, spelled)
        return [
            TemplateSegment(text, column(name) if name else None, spec)
            for text, name, spec in segments
        ]

    def _take_named(self) -> None:
        columns, options = self._columns, self._options
        if len(named := self._several("path_column", options.columns.path_column)) > 1:
            columns.views = named
        elif named:
            columns.single["path"] = named[0]
        for role, (option, name) in single_options(options).items():
            if name and name != "none":
                if (
                    index := self._lookup(option, name, role in ("mask_path", "split"))
                ) is not None:
                    columns.single[role] = index
        columns.split_by = self._several("split_by", options.order.split_by)
        if (name := options.columns.label_column) and name != "none":
            index = self._lookup("label_column", name, is_optional=True)
            columns.labels = [] if index is None else [index]
        for kept in options.columns.keep_columns:
            if (index := self._lookup("keep_columns", kept.name, is_optional=True)) is not None:
                columns.kept[kept.name] = index
        columns.template = self._template("path_template", options.columns.path_template)
        columns.mask_template = self._template("mask_template", options.tables.mask_template)
        for name, column in options.kinds.array_columns:
            columns.arrays[name] = self._required("array_columns", column)
        for name, column, kind in options.kinds.image_columns:
            if "{" in column:
                columns.array_templates[f"{name}:{kind}"] = self._template("image_columns", column)
            else:
                columns.arrays[f"{name}:{kind}"] = self._required("image_columns", column)
        if options.cuts.clip_frames:
            columns.times = self._times()
        if self._has_one_hot_columns():
            columns.one_hot = {i: self._table.name(i) for i in self._gather("one_hot_columns")}
        columns.features = self._gather("feature_columns")

    def _times(self) -> dict[str, int]:
        """The columns of a clip's start and end, found by their names.

        With no header they are the last two, after the label, as in Vertex AI's tables.
        """
        table, width = self._table, len(self._table.names)
        if width > 3 and {width - 2, width - 1} <= table.nameless:
            texts = (text for index in (width - 2, width - 1) for text in table.texts(index))
            if all(cells.is_number(text) or text == "inf" for text in texts):
                table.nameless -= {width - 2, width - 1}
                return {"start": width - 2, "end": width - 1}
        found = {side: map(table.find, names) for side, names in USUAL_TIMES.items()}
        return {side: index for side, some in found.items() for index in some if index is not None}

    def _refuse_other_times(self) -> None:
        """Raises if an unused column seems to bound a clip, which would then ignore the bounds."""
        table, taken = self._table, {*self._columns.used(), *self._gather("ignore_columns")}
        for index in (column for column in range(len(table.names)) if column not in taken):
            name, texts = folded(table.names[index]), table.texts(index)
            is_length = self._columns.times and name.startswith(("duration", "length"))
            are_times = texts and all(cells.is_number(text.replace(":", "")) for text in texts)
            if (is_length or _BOUND.search(name)) and are_times:
                raise self._manifest.error(
                    None,
                    f"{table.describe(index)} seems to say where a part of each video starts or "
                    "ends. To use such times, name the columns start and end, and write seconds "
                    "in them. To ignore the column, give --ignore-columns "
                    f"{table.as_argument(index)}.",
                )

    def _has_one_hot_columns(self) -> bool:
        """Whether this table has the one-hot columns, which need only be in one manifest."""
        first = "".join(self._options.tables.one_hot_columns[:1]).partition("..")[0]
        if not first or self._table.matching(first, ()):
            return bool(first)
        return self._lookup("one_hot_columns", first, is_optional=True) is not None

    def _usual(self, role: str) -> list[int]:
        columns = self._columns
        taken = {*columns.features, *columns.arrays.values(), *columns.labels, *columns.one_hot}
        taken |= {
            *columns.views,
            *(columns.single.get(single_role, -1) for single_role in ("path", "mask_path")),
        }
        taken |= columns.of_path.keys()
        return [index for index in self._table.usual(role) if index not in taken]

    def _find_content(self) -> None:
        """Finds the column of images or of numbers, since every row needs an image or an array."""
        columns, options = self._columns, self._options
        if shape := options.kinds.image_shape:
            columns.features = columns.features or self._pixel_columns(math.prod(shape))
        elif options.columns.path_column == "none" and not (columns.features or columns.arrays):
            raise self._manifest.error(
                None,
                "with --path-column none, a row has no image and no array. If its pixels are in "
                "the table, give --image-shape HxW. For other numbers, give --feature-columns.",
            )
        elif not (columns.template or options.columns.path_column):
            has_numbers = columns.features or options.kinds.array_columns
            self._find_path(required=not has_numbers)

    def _pixel_columns(self, count: int) -> list[int]:
        """The columns of pixels: one with all the numbers in a cell, or else one for each."""
        table, taken = self._table, {*self._columns.used()}
        taken |= {index for role in ("label", "split", "key") for index in table.usual(role)}
        free = sorted(self._columns.in_file(range(len(table.names))) - taken)
        whole = [
            i
            for i in free
            if any(len(cells.numbers_in(cell)) == count for cell in table.cells(i)[:5])
        ]
        if len(whole) == 1 or len(free) == count:
            return whole if len(whole) == 1 else free
        raise self._manifest.error(
            None,
            f"--image-shape needs {count:,} numbers in each row. No single column has that many, "
            f"and there are {len(free):,} unused columns. Check the shape, or give "
            "--feature-columns.",
        )

    def _find_path(self, required: bool) -> None:
        columns, table = self._columns, self._table
        named = self._usual("path")
        taken = {columns.single.get("mask_path"), *columns.arrays.values(), *columns.labels}
        free = [index for index in range(len(table.names)) if index not in taken]
        names_files = table.names_videos if self._options.cuts.clip_frames else table.names_images
        with_images = list(filter(names_files, free)) or self._of_ids(taken)
        likely = [index for index in named if index in with_images] or with_images or named[:1]
        if not likely and required:
            likely = list(filter(table.holds_urls, free)) or list(filter(table.names_videos, free))
        if len(likely) > 1 and likely[0] in named and "path" in folded(table.names[likely[0]]):
            likely = [index for index in likely if "path" in folded(table.names[index])]
        if len(likely) > 1:
            both = ",".join(map(table.as_argument, likely[:4]))
            raise self._manifest.error(
                None,
                f"{table.listed(likely)} all name images. Choose one with --path-column, and any "
                f"mask with --mask-column. To store them together, give --path-column {both}.",
                [self._as_image_and_mask(likely)],
            )
        if likely:
            columns.single["path"] = likely[0]
        elif required:
            raise self._manifest.error(
                None,
                f"no column of image paths was found among {table.listed()}. Name it with "
                "--path-column, or make paths from ids with "
                f"--path-template '{self._likely_id()}.jpg'. "
                "If the pixels are in the table, give --image-shape. If the columns are wrong, "
                "give --delimiter or --header.",
            )

    def _as_image_and_mask(self, indexes: list[int]) -> Advice:
        image, other = (self._table.spelled(index) for index in indexes[:2])
        flags = ["--path-column", image, "--mask-column", other]
        return Advice(f"If {quoted(other)} names masks", flags)

    def _of_ids(self, taken: Collection[int | None]) -> list[int]:
        """The column whose cells stand for the most images of the folder, if any does."""
        table, locator = self._table, self._manifest.locator
        if not locator:
            return []
        home, labels = paths.parent(self._manifest.path), table.usual("label")
        counts, row_numbers = {}, set()
        for index in range(min(len(table.names), _MOST_COLUMNS_TRIED)):
            texts = [] if index in (*taken, *labels) else table.texts(index)
            hits = {}
            for text in texts:
                if (path := locator.find(text, literal := resolve_path(text, home))) != literal:
                    hits[text] = path
            if 2 * sum(text in hits for text in texts) > len(texts):
                is_exact = all(
                    paths.name(path).startswith(paths.name(written))
                    for written, path in hits.items()
                )
                counts[index] = (len(set(hits.values())), is_exact)
                if unused.is_an_index(table.names[index]) and table.counts_rows(index):
                    row_numbers.add(index)
        # The numbers of the rows, as pandas writes them, fit any images that are numbered.
        rivals = [index for index in counts if index not in row_numbers] or list(counts)
        if len(rivals) < len(counts) and max(counts[rival][0] for rival in rivals) * 2 < len(
            table.rows
        ):
            rivals = list(counts)
        return [max(rivals, key=counts.__getitem__)] if rivals else []

    def _likely_id(self) -> str:
        names = [name for name in self._table.names if name.isprintable() and "'" not in name]
        ids = [name for name in names if folded(name).endswith("id")]
        return f"{{{next(filter(None, ids + names), '1')[:60]}}}"

    def _find_by_name(self, role: str) -> None:
        for index in self._usual(role):
            is_vague = folded(self._table.names[index]) in VAGUE_SPLIT_NAMES
            if not is_vague or self._table.split_likeness(index):
                self._columns.single[role] = index
                return

    def _find_split_by_content(self) -> None:
        for index in sorted(self._table.nameless - self._columns.used()):
            if self._table.split_likeness(index) == 1:
                self._columns.single["split"] = index
                return
