"""Files that list the images beside them: tables, and COCO's, CVAT's and Label Studio's exports."""

import csv
import dataclasses
import itertools
import pickle
import re
from collections.abc import Iterator
from typing import NamedTuple

from isal import isal_zlib

from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import as_class_name, as_text, is_image_name, normal
from beam_tfrec.manifest.folders import class_lists, exports
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.evidence import BY_CONTENT, BY_STEM, Judge
from beam_tfrec.manifest.folders.locator import SurveyLocator
from beam_tfrec.manifest.folders.masks import masks_of
from beam_tfrec.manifest.folders.reading import (
    ANNOTATION,
    IMAGE,
    MASK,
    PASSED_OVER,
    TABLE,
    Doubt,
    Ledger,
    Reading,
)
from beam_tfrec.manifest.folders.split_folders import is_for_testing
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.formats import format_of, scan_file
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.parts import PART_ROWS, Batch, Located, Manifest, ManifestNotes, Part
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.manifest.tables.rows import RowMaker
from beam_tfrec.manifest.text import whole_text
from beam_tfrec.model import Annotations, Finding, Inputs, Labels, Origin, Ref, Row
from beam_tfrec.model.splits import short_name, split_in, usual_name
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_EXTENSIONS = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xml"}
_EXTENSIONS |= {".gz", ".lst", ".list"}
_OF_OBJECTS = {"coco": "COCO", "cvat": "CVAT's XML", "label-studio": "Label Studio's JSON"}
_OF_TABLES = ("parquet", "workbook", "json-array", "json-lines", "delimited")
# More of one kind in a folder are a file for each image.
_MOST_IN_A_FOLDER = 20
_SAMPLED_ROWS = 200
_NO_TABLE = Doubt("names some images, but not in a table that is understood")
_ONE_HOT_FILE = "_classes.csv"
# Under --splits, the training rows of other files are divided. These name their splits for good.
_KEEPS_ITS_SPLIT = re.compile(r"metadata\.\w+|_annotations\..*|(instances|person_keypoints)_.*")
_COCO_MARKS = (
    re.compile(r'"(?:images|annotations)"\s*:\s*\[\s*\{'),
    re.compile(r'"(?:file_name|category_id)"\s*:'),
)
_COCO_TASK = re.compile(r"(instances|person_keypoints|captions|panoptic|stuff|image_info)_.*\.json")
# What a line of an unknown format gives, if all that follows the image is taken for its label.
_NO_LABEL = re.compile(r"^[^\w(<>+-]|[=|{}\[\]]|(?:(?<![A-Za-z\d.])\d[\d.]*\W+.*?){3}\d", re.DOTALL)


class _List(NamedTuple):
    path: str
    format: str
    split: str | None
    options: Options
    """With what the file's format implies."""

    @property
    def is_metadata(self) -> bool:
        return paths.name(self.path) in names.METADATA_FILES


class ParsedPart(NamedTuple):
    """Rows that were made already, to see which images they name."""

    batch: bytes

    def parse(self, options: Options) -> Iterator[Batch]:
        yield pickle.loads(isal_zlib.decompress(self.batch))


def read(survey: Survey, judge: Judge) -> Reading | None:
    tree = ClassTree(survey, masks_of(survey).holds_photos)
    claims, notes = dict[str, str](), ManifestNotes()
    lists, unreadable = list[_List](), dict[str, Doubt]()
    for path, may_be_a_table in _candidates(survey, judge, tree):
        if isinstance(found := _try(survey, path, may_be_a_table, tree), _List):
            lists.append(found)
        elif found:
            unreadable[path] = found
    lists = _of_one_coco_task(survey, _with_several_labels(survey, lists), claims, notes)
    if not (lists or unreadable):
        return None
    formats = sorted({_OF_OBJECTS[it.format] for it in lists if it.format in _OF_OBJECTS})
    if formats and not survey.options.objects.stored:
        lists = [it for it in lists if it.format in _OF_OBJECTS]
    claims |= {it.path: ANNOTATION if it.format in _OF_OBJECTS else TABLE for it in lists}
    if not formats and lists and masks_of(survey).of:
        listed = class_lists.for_masks(survey)
        claims |= listed.claims
        notes.merge(listed.notes)
    shown = [survey.relative(it.path) for it in lists[:3]] + ["others"] * (len(lists) > 3)
    description = f"the {' and '.join(formats) or 'rows'} in {' and '.join(shown) or 'no table'}"
    return Reading(
        description,
        claims,
        lambda ledger: _Reader(survey, tree, lists, notes, ledger).parts(),
        has_objects=bool(formats),
        unreadable=unreadable,
        is_empty=not lists,
    )


def _candidates(survey: Survey, judge: Judge, tree: ClassTree) -> Iterator[tuple[str, bool]]:
    """Each with whether it may be a table. An export is known even if its images are missing."""
    joined = survey.options.tables.join
    for folder in survey.folders():
        for extension in sorted(folder.others.keys() & _EXTENSIONS):
            is_series = len(folder.others[extension]) > _MOST_IN_A_FOLDER
            for path in folder.files(extension):
                name = paths.name(path)
                if path in joined or names.is_document(name):
                    continue
                if _KEEPS_ITS_SPLIT.fullmatch(name) and name != "metadata.json":
                    yield path, True
                elif not is_series:
                    evidence = judge.about(path, tree.is_labelled)
                    if evidence and evidence.kind == BY_CONTENT and not joined:
                        yield path, True
                    elif extension in (".json", ".xml") and not (
                        evidence and evidence.kind == BY_STEM
                    ):
                        yield path, False


def _try(survey: Survey, path: str, may_be_a_table: bool, tree: ClassTree) -> _List | Doubt | None:
    """Reads the first rows of a file. None if it is nothing like a list that we know."""
    try:
        with OpenManifest(
            survey.manifest._replace(path=path, is_alone=True), survey.options
        ) as opened:
            format = format_of(opened)
            if format == "coco" and not all(it.search(opened.first_text) for it in _COCO_MARKS):
                return None
    except UsageError:
        format = "delimited"
        may_be_a_table = paths.name(path) in names.METADATA_FILES
    found = _List(path, format, _split_of(survey, path), _options_for(survey, path))
    if found.is_metadata or format in _OF_OBJECTS:
        return found
    if not may_be_a_table or format not in _OF_TABLES or path.lower().endswith(".xml"):
        return None
    doubt = _against(survey, found, tree)
    if doubt is _NO_TABLE and _starts_with_an_id(survey, path):
        spaces = Advice("If spaces part its columns", ["--delimiter", "whitespace"])
        return doubt if survey.options.columns.delimiter else doubt._replace(advice=[spaces])
    return doubt or found


def _against(survey: Survey, found: _List, tree: ClassTree) -> Doubt | None:
    """Any text can be read as a table, so one that nobody named must prove to be one."""
    if paths.name(found.path) == _ONE_HOT_FILE and found.options.tables.one_hot_columns:
        # Whether some image has several classes is settled later.
        found = found._replace(options=_multi(found.options))
    try:
        return _against_its_rows(survey, found, tree)
    except UsageError as error:
        if "no column of image paths" in str(error):
            return _NO_TABLE
        why = str(error).removeprefix(found.path).lstrip(":0123456789 ")
        return Doubt(f"as a table it leaves a question: {why}", error.advice)


def _against_its_rows(survey: Survey, found: _List, tree: ClassTree) -> Doubt | None:
    locator = _locator_for(survey, found)
    manifest = _manifest_of(survey.manifest, found, 0, tree, locator)
    notes, rows = ManifestNotes(), list[Row]()
    for batch in (
        it for part in scan_file(manifest, found.options) for it in part.parse(found.options)
    ):
        notes.merge(batch.notes)
        if rows := batch.rows[:_SAMPLED_ROWS]:
            break
    if locator.ambiguous:
        one, other = (survey.relative(it.path) for it in locator.ambiguous[:2])
        folders = dict.fromkeys(it.folder.path for it in locator.ambiguous)
        advice = [
            Advice(
                f"For the images in {survey.relative(kept)}",
                ignores=[survey.glob_for(it) for it in folders if it != kept],
            )
            for kept in list(folders)[:3]
            if len(folders) > 1 and survey.root.path not in folders
        ]
        return Doubt(f"has a name that may stand for {one} or for {other}", advice)
    located = [it for it in rows if it.path and _is_known(locator.locate(it.path))]
    if 2 * len(located) <= len(rows):
        return _NO_TABLE
    options = found.options
    if not (options.columns.label_column or options.labels.label_type != "auto"):
        if odd := next(
            (it for it in rows if isinstance(it.label, str) and _NO_LABEL.search(it.label)), None
        ):
            confirm = Advice("If that is a label", ["--label-type", "text"])
            return Doubt(
                f"has lines whose rest, such as {quoted(odd.label)}, is no label", [confirm]
            )
    return None


def _is_known(located: Located) -> bool:
    return located.is_there or located.is_ignored


def _locator_for(survey: Survey, found: _List) -> SurveyLocator:
    masks = masks_of(survey).files
    return SurveyLocator(survey, found.path, found.split, lambda it: it.path not in masks)


def _split_of(survey: Survey, path: str) -> str | None:
    """That of its name, as its folder spells it if they agree."""
    folder = survey.folder_at(paths.parent(path)) or survey.root
    name = paths.name(path)
    is_of_all = name in names.METADATA_FILES or "partition" in name.lower()
    named = None if is_of_all else split_in(names.stem(name.removesuffix(".gz")))
    if not named or usual_name(named.word) == usual_name(folder.split):
        return folder.split
    return named.word if name.startswith(("instances", "person")) else short_name(named.word)


def _options_for(survey: Survey, path: str) -> Options:
    """What the folder shows of a table, and the table alone would not."""
    options = survey.options
    if options.columns.header is None and _starts_with_an_id(survey, path):
        columns = dataclasses.replace(options.columns, header=False)
        return dataclasses.replace(options, columns=columns)
    # Roboflow's has a column of 0 and 1 for each class.
    is_given = options.columns.label_column or options.tables.one_hot_columns
    if paths.name(path) != _ONE_HOT_FILE or is_given:
        return options
    lines = whole_text(path, options).splitlines()
    header, *rows = itertools.islice(csv.reader(lines, skipinitialspace=True), _SAMPLED_ROWS)
    if not {cell.strip() for row in rows for cell in row[1:]} <= {"0", "1"}:
        return options
    classes = tuple(filter(None, map(str.strip, header[1:])))
    tables = dataclasses.replace(options.tables, one_hot_columns=classes)
    return dataclasses.replace(options, tables=tables)


def _starts_with_an_id(survey: Survey, path: str) -> bool:
    """A first line that has no extension and no number would pass for a header."""
    start = survey.start_of(path)[:1000].decode("utf-8-sig", "replace")
    first = re.split(r"[\s,;|]", start.lstrip(), maxsplit=1)[0].strip('"')
    is_plain_to_see = is_image_name(first) or first.isdecimal()
    return not is_plain_to_see and survey.index.count(normal(paths.name(first))) > 0


def _multi(options: Options) -> Options:
    labels = dataclasses.replace(options.labels, multi_label=True)
    return dataclasses.replace(options, labels=labels)


def _with_several_labels(survey: Survey, lists: list[_List]) -> list[_List]:
    """If any row of a _classes.csv has two classes, every row has a list."""
    own = [it for it in lists if it.options.tables is not survey.options.tables]
    lines = (line for it in own for line in whole_text(it.path, it.options).splitlines()[1:])
    rows = csv.reader(lines, skipinitialspace=True)
    if not any([cell.strip() for cell in row[1:]].count("1") > 1 for row in rows):
        return lists
    return [it._replace(options=_multi(it.options)) if it in own else it for it in lists]


def _of_one_coco_task(
    survey: Survey, lists: list[_List], claims: dict[str, str], notes: ManifestNotes
) -> list[_List]:
    """COCO itself has a file for each task and split. --annotations chooses the task."""
    wanted = "person_keypoints" if "keypoints" in survey.options.objects.stored else "instances"
    tasks = {
        it.path: found[1] for it in lists if (found := _COCO_TASK.fullmatch(paths.name(it.path)))
    }
    if wanted not in tasks.values():
        return lists
    for path in (it for it, task in tasks.items() if task != wanted):
        claims[path] = PASSED_OVER
        if tasks[path] != "image_info":
            how = {
                "person_keypoints": "To store its keypoints instead, give --annotations keypoints.",
                "instances": "To store it instead, leave out --annotations keypoints.",
            }.get(tasks[path], f"COCO's {tasks[path]} cannot be stored.")
            message = f"{path} is not read. {how}"
            notes.findings.append(Finding("unused_data", message, 1, [paths.name(path)]))
    return [it for it in lists if it.path not in claims]


def _manifest_of(
    folder: Manifest, found: _List, part: int, tree: ClassTree, locator: "_Ticking | SurveyLocator"
) -> Manifest:
    homes = (it for it in tree.labels if it.path == paths.parent(found.path))
    label = tree.labels.get(next(homes, Folder("", ()))) if tree.is_labelled else None
    # Such a table often has no labels, and is then not asked for them.
    is_a_test_table = is_for_testing(found.split) and found.format in _OF_TABLES
    is_a_test_table &= not (found.is_metadata or found.options.columns.split_column)
    return folder._replace(
        path=found.path,
        part=part,
        split=folder.split or (found.split if is_a_test_table else None),
        is_alone=False,
        label=label,
        locator=locator,
        is_found=True,
        needs_every_column=not found.is_metadata and paths.name(found.path) != "_annotations.csv",
    )


class _Ticking:
    """A locator that enters each image in the ledger, and notices one that two files list."""

    def __init__(self, reader: "_Reader", found: _List) -> None:
        self._reader, self._found = reader, found
        self._locator = _locator_for(reader.survey, found)
        self.find = self._locator.find

    def locate(self, path: str) -> Located:
        return self._reader.take(path, self._found, self._locator.locate(path))


class _Reader:
    def __init__(
        self,
        survey: Survey,
        tree: ClassTree,
        lists: list[_List],
        notes: ManifestNotes,
        ledger: Ledger,
    ) -> None:
        self.survey, self._tree, self._lists = survey, tree, lists
        self._notes, self._ledger = notes, ledger
        is_export = any(
            it.format in _OF_OBJECTS or "_annotations" in paths.name(it.path) for it in lists
        )
        files = [it.path for it in lists]
        self._manifest = exports.with_key_root(survey, files) if is_export else survey.manifest
        self._owners = bytearray(len(survey.index))
        self._has_objects = self._has_masks = False

    def parts(self) -> Iterator[Part]:
        yield Batch([], self._notes)
        for part, found in enumerate(self._lists):
            manifest = _manifest_of(self._manifest, found, part, self._tree, _Ticking(self, found))
            if found.format in _OF_OBJECTS:
                self._has_objects |= found.format == "coco"
                parts = scan_file(manifest, found.options)
                yield from (it for part in parts for it in self._of_objects(part))
            else:
                yield from self._of_a_table(manifest, found)
        if self._has_masks:
            yield Batch([], masks_of(self.survey).account(self._ledger))
        yield from self._unlisted_folders()

    def take(self, path: str, found: _List, located: Located) -> Located:
        """With the split that the row gets."""
        if image := self.survey.index.at(path):
            self._ledger.take(image)
            owner = self._lists.index(found) % 255 + 1 if len(self._lists) > 1 else 1
            if self._owners[image.number] not in (0, owner):
                self._listed_twice(path, self._lists[self._owners[image.number] - 1], found)
            self._owners[image.number] = owner
        split, options = found.split or located.split, self.survey.options
        is_kept = _KEEPS_ITS_SPLIT.fullmatch(paths.name(found.path))
        if usual_name(split) == "train" and options.order.splits and not is_kept:
            split = None
        is_export = found.format in _OF_OBJECTS or paths.name(found.path) == "_annotations.csv"
        if is_export or not self._manifest.split:
            return located._replace(split=rules.own_split(split, self._manifest, options))
        return located._replace(split=self._manifest.split)

    def _listed_twice(self, path: str, first: _List, second: _List) -> None:
        if self._ledger.doubts or "duplicates" in self.survey.options.given:
            return
        survey = self.survey
        rivals = [it for it in self._lists if it.split in (first.split, second.split)]
        advice = [
            Advice(
                f"To read only {survey.relative(kept.path)}",
                ignores=[survey.glob_for(it.path) for it in rivals if it is not kept],
            )
            for kept in rivals[:3]
        ]
        why = (
            f"{survey.relative(first.path)} and {survey.relative(second.path)} both list "
            f"{survey.relative(path)}. To store the columns of two tables, give one as the "
            "manifest, and the other to --join."
        )
        self._ledger.doubts.append(Doubt(why, advice))

    def _of_objects(self, part: Part) -> Iterator[Part]:
        if isinstance(part, Batch):
            self._has_objects |= any(row.inputs.annotations for row in part.rows[:1])
        yield part

    def _of_a_table(self, manifest: Manifest, found: _List) -> Iterator[Part]:
        """It is parsed here, and not by the workers, since only its rows tell what it leaves."""
        options, context = found.options, None
        if manifest.joined:
            split = rules.own_split(found.split, manifest, options)
            manifest = manifest._replace(locator=None, split=split)
        for batch in (it for part in scan_file(manifest, options) for it in part.parse(options)):
            context = context or next(iter(batch.notes.joins.values()), None)
            if batch.unjoined and context:
                self._take_unjoined(batch, RowMaker(context.manifest, context.columns, options))
            elif manifest.locator:
                rows = [row for row in batch.rows if self._settle(row, found, manifest)]
                batch.notes.skipped += len(batch.rows) - len(rows)
                batch.rows = rows
            for path in batch.discarded:
                self._ledger.take_path(path)
            yield ParsedPart(isal_zlib.compress(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL), 1))

    def _take_unjoined(self, batch: Batch, maker: RowMaker) -> None:
        """Where only the joined table has the paths, nothing can be told of them here."""
        made = Batch()
        for row in batch.unjoined:
            maker.add(made, row.cells, row.origin)
        files = [ref.path for row in made.rows for ref in row.inputs.files()] + made.discarded
        for path in files:
            self._ledger.take_path(path)
        if not files:
            self._ledger.take_the_rest(IMAGE)

    def _settle(self, row: Row, found: _List, manifest: Manifest) -> bool:
        """Adds what the folders say of a row. False for one whose image is ignored."""
        assert manifest.locator
        inputs, survey = row.inputs, self.survey
        located = manifest.locator.locate(row.path or "")
        if located.is_ignored:
            return False
        if row.split is None:
            row.split = located.split
        self._has_objects |= inputs.annotations is not None
        for ref in inputs.files()[1:]:
            self._ledger.take_path(ref.path, MASK if ref is inputs.mask else IMAGE)
        if not (inputs.expects_mask or inputs.annotations or inputs.is_set) and masks_of(survey).of:
            mask = masks_of(survey).of.get(row.path or "")
            inputs.expects_mask, inputs.mask = True, mask and Ref(mask.path)
            self._has_masks = True
        if row.label is None and not (found.is_metadata or inputs.annotations):
            row.label = self._label_of(survey.folder_at(paths.parent(row.path or "")))
        return True

    def _label_of(self, folder: Folder | None) -> Labels:
        tree, options = self._tree, self.survey.options
        if not tree.is_labelled or options.columns.label_column or folder not in tree.labels:
            return None
        if tree.label_doubts and not self._ledger.doubts:
            self._ledger.doubts.append(
                Doubt(tree.label_doubts[0].why, tree.label_doubts[0].advice[-1:])
            )
        kind = "text" if options.labels.classes else options.labels.label_type
        label = as_class_name(as_text(tree.labels[folder]), kind)
        return [label] if options.labels.multi_label else label

    def _unlisted_folders(self) -> Iterator[Batch]:
        """A test split may come without labels. So may a split that has no metadata file."""
        survey, manifest = self.survey, self._manifest
        described = {usual_name(it.split) for it in self._lists}
        are_metadata = all(it.is_metadata for it in self._lists)
        homes = tuple(paths.parent(it.path) + "/" for it in self._lists)

        def is_free(folder: Folder) -> bool:
            if not self._ledger.is_untouched(folder) or manifest.joined:
                return False
            if is_for_testing(folder.split):
                return "test" not in described or not folder.file("").startswith(homes)
            has_a_place = folder.split or (self._tree.is_labelled and folder in self._tree.labels)
            return bool(are_metadata and has_a_place and not folder.file("").startswith(homes))

        folders = [it for it in survey.folders() if it.images and is_free(it)]
        images = [it for top in folders for it in survey.index.images_in(top)]
        images = [it for it in images if it.path not in masks_of(survey).files]
        for start in range(0, len(images), PART_ROWS):
            batch = Batch()
            for place, image in enumerate(images[start : start + PART_ROWS], start):
                self._ledger.take(image)
                mask = masks_of(survey).of.get(image.path) if self._has_masks else None
                inputs = Inputs((Ref(image.path),), expects_mask=self._has_masks)
                inputs.mask = mask and Ref(mask.path)
                inputs.annotations = Annotations("", 0, 0, []) if self._has_objects else None
                split = manifest.split or rules.own_split(image.split, manifest, survey.options)
                origin = Origin(manifest.path, None, (manifest.number, len(self._lists), place))
                label = None if self._has_objects else self._label_of(image.folder)
                batch.rows.append(Row(key_of(image.path, manifest), split, label, inputs, origin))
            yield batch
        if images and self._has_objects:
            yield Batch([], exports.on_withheld_annotations(survey, [it.path for it in images]))
