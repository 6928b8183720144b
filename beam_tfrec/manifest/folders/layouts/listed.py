"""Files that list the images beside them: tables, and COCO's, CVAT's and Label Studio's exports."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator

from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import folded, is_media_name, normal
from beam_tfrec.manifest.chunks import Located, ManifestNotes
from beam_tfrec.manifest.folders import class_lists
from beam_tfrec.manifest.folders.classes import ClassTree
from beam_tfrec.manifest.folders.companions.masks import masks_of
from beam_tfrec.manifest.folders.evidence import BY_CONTENT, BY_STEM, FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    ANNOTATION,
    PASSED_OVER,
    TABLE,
    Ambiguity,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.list_rows import (
    KEEPS_ITS_SPLIT,
    OF_OBJECTS,
    OF_TABLES,
    ListFile,
    ListReader,
    locator_for,
    manifest_of,
)
from beam_tfrec.manifest.folders.listing import contents
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.locator import ListingLocator
from beam_tfrec.manifest.folders.listing.tree import extension_of
from beam_tfrec.manifest.formats import format_of, scan_file
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.tables.columns.roles import USUAL_NAMES
from beam_tfrec.manifest.text import whole_text
from beam_tfrec.model import Finding, Row
from beam_tfrec.model.splits import short_name, split_in, usual_name
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_EXTENSIONS = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xml"}
_EXTENSIONS |= {".gz", ".lst", ".list"}
# Of more files of one kind in a folder, the first shows whether they are all tables.
_MOST_IN_A_FOLDER = 20
_MOST_IN_A_SERIES = 5_000
_SAMPLED_ROWS = 200
_NO_TABLE = Ambiguity("names some images, and is not a table in a supported format")
_WORD_LIST = re.compile("lists?", re.IGNORECASE)
"""The word "list" in a name such as trainlist01.txt."""
_ONE_HOT_FILE = "_classes.csv"
_COCO_MARKS = (
    re.compile(r'"(?:images|annotations)"\s*:\s*\[\s*\{'),
    re.compile(r'"(?:file_name|category_id)"\s*:'),
)
_COCO_TASK = re.compile(r"(instances|person_keypoints|captions|panoptic|stuff|image_info)_.*\.json")
# What a line of an unknown format gives, if all that follows the image is taken for its label.
_NO_LABEL = re.compile(r"^[^\w(<>+-]|[=|{}\[\]]|(?:(?<![A-Za-z\d.])\d[\d.]*\W+.*?){3}\d", re.DOTALL)


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    tree = ClassTree(listing, masks_of(listing).holds_photos)
    claims, notes = dict[str, str](), ManifestNotes()
    lists, unreadable = list[ListFile](), dict[str, Ambiguity]()
    for path, may_be_a_table in _candidates(listing, classifier, tree):
        if isinstance(found := _try(listing, path, may_be_a_table, tree), ListFile):
            lists.append(found)
        elif found:
            unreadable[path] = found
    lists = _of_one_coco_task(listing, _with_several_labels(listing, lists), claims, notes)
    if not (lists or unreadable):
        return None
    formats = sorted({OF_OBJECTS[file.format] for file in lists if file.format in OF_OBJECTS})
    if formats and not listing.options.objects.stored:
        lists = [file for file in lists if file.format in OF_OBJECTS]
    claims |= {file.path: ANNOTATION if file.format in OF_OBJECTS else TABLE for file in lists}
    if not formats and lists and masks_of(listing).of:
        listed = class_lists.for_masks(listing)
        claims |= listed.claims
        notes.merge(listed.notes)
    shown = [listing.relative(file.path) for file in lists[:3]]
    if len(lists) > 3:
        shown.append("others")
    description = f"the {' and '.join(formats) or 'rows'} in {' and '.join(shown) or 'no table'}"
    return LayoutMatch(
        description,
        claims,
        lambda usage: ListReader(listing, tree, lists, notes, usage).chunks(),
        has_objects=bool(formats),
        unreadable=unreadable,
        is_empty=not lists,
    )


def _candidates(
    listing: FolderListing, classifier: FileClassifier, tree: ClassTree
) -> Iterator[tuple[str, bool]]:
    """Yields each file that is worth trying, with whether it may be a table.

    An export is known even if its images are missing.
    """
    joined = listing.options.tables.join
    for folder in listing.folders():
        for extension in sorted(folder.others):
            files = [path for path in folder.files(extension) if path not in joined]
            if len(folder.others[extension]) <= _MOST_IN_A_FOLDER:
                for path in files:
                    if (role := _worth_trying(listing, classifier, path, tree)) is not None:
                        yield path, role
                continue
            yield from ((path, True) for path in files if _speaks_for_its_folder(path))
            files = [path for path in files if not _speaks_for_its_folder(path)]
            if extension in _EXTENSIONS and 0 < len(files) <= _MOST_IN_A_SERIES:
                may_be_a_table = _worth_trying(listing, classifier, files[0], tree)
                first = _try(listing, files[0], True, tree) if may_be_a_table else None
                if isinstance(first, ListFile) or (first and first.advice):
                    yield from ((path, True) for path in files)


def _speaks_for_its_folder(path: str) -> bool:
    name = paths.name(path)
    is_known = KEEPS_ITS_SPLIT.fullmatch(name) and name != "metadata.json"
    return bool(is_known) and extension_of(name) in _EXTENSIONS


def _worth_trying(
    listing: FolderListing, classifier: FileClassifier, path: str, tree: ClassTree
) -> bool | None:
    """True if a file may be a table, False if only an export, and None if neither.

    Its content decides, not its name.
    """
    name = paths.name(path)
    extension, may_be_a_table = extension_of(name), not listing.options.tables.join
    if _speaks_for_its_folder(path):
        return True
    if names.is_document(name):
        return True if may_be_a_table and _is_a_table_of_labels(listing, path, tree) else None
    evidence = classifier.about(path, tree.is_labelled)
    if evidence and evidence.kind == BY_STEM:
        # A row of numbers may well start with that of an image, so it takes a whole name.
        is_wanted = listing.options.objects.stored and extension in _EXTENSIONS
        return may_be_a_table if is_wanted and classifier.has_the_name_of_an_image(path) else None
    if evidence and evidence.kind == BY_CONTENT and may_be_a_table:
        return True if extension in _EXTENSIONS or not contents.is_binary(listing, path) else None
    return False if extension in (".json", ".xml") else None


def _is_a_table_of_labels(listing: FolderListing, path: str, tree: ClassTree) -> bool:
    """Whether a file that is named like a document is a table of labels. license-plates.csv is no
    licence, and a table of credits has no column for labels or boxes.
    """
    if extension_of(paths.name(path)) not in (".csv", ".tsv"):
        return False
    header = listing.start_of(path).decode("utf-8-sig", "replace").partition("\n")[0]
    columns = {folded(name.strip('"\r')) for name in re.split(r"[,;\t]", header)}
    return not tree.is_labelled and not columns.isdisjoint([*USUAL_NAMES["label"], "xmin", "bbox"])


def _try(
    listing: FolderListing, path: str, may_be_a_table: bool, tree: ClassTree
) -> ListFile | Ambiguity | None:
    """Reads the first rows of a file. None if it is nothing like a list that we know."""
    try:
        with OpenManifest(
            listing.manifest._replace(path=path, is_alone=True), listing.options
        ) as opened:
            format = format_of(opened)
            if format == "coco" and not all(mark.search(opened.first_text) for mark in _COCO_MARKS):
                return None
    except UsageError:
        format = "delimited"
        may_be_a_table = paths.name(path) in names.METADATA_FILES
    found = ListFile(path, format, _split_of(listing, path), _options_for(listing, path))
    if found.is_metadata or format in OF_OBJECTS:
        return found
    if not may_be_a_table or format not in OF_TABLES or path.lower().endswith(".xml"):
        return None
    ambiguity = _against(listing, found, tree)
    if ambiguity is _NO_TABLE and _starts_with_an_id(listing, path):
        spaces = Advice("If spaces separate its columns", ["--delimiter", "whitespace"])
        return (
            ambiguity if listing.options.columns.delimiter else ambiguity._replace(advice=[spaces])
        )
    return ambiguity or found


def _against(listing: FolderListing, found: ListFile, tree: ClassTree) -> Ambiguity | None:
    """Why a file is no table of the images, if it is not.

    Any text can be read as a table, so a file that nobody named must prove to be one.
    """
    if paths.name(found.path) == _ONE_HOT_FILE and found.options.tables.one_hot_columns:
        # Whether some image has several classes is decided later.
        found = found._replace(options=_multi(found.options))
    try:
        return _against_its_rows(listing, found, tree)
    except UsageError as error:
        if "no column of image paths" in str(error):
            return _NO_TABLE
        why = str(error).removeprefix(found.path).lstrip(":0123456789 ")
        return Ambiguity(f"cannot be read as a table without guessing: {why}", error.advice)


def _against_its_rows(listing: FolderListing, found: ListFile, tree: ClassTree) -> Ambiguity | None:
    locator = locator_for(listing, found)
    manifest = manifest_of(listing.manifest, found, 0, tree, locator)
    notes, rows = ManifestNotes(), list[Row]()
    for batch in (
        parsed
        for chunk in scan_file(manifest, found.options)
        for parsed in chunk.parse(found.options)
    ):
        notes.merge(batch.notes)
        if rows := batch.rows[:_SAMPLED_ROWS]:
            break
    if locator.ambiguous:
        one, other = (listing.relative(image.path) for image in locator.ambiguous[:2])
        folders = dict.fromkeys(image.folder.path for image in locator.ambiguous)
        advice = [
            Advice(
                f"For the images in {listing.relative(kept)}",
                ignores=[listing.glob_for(folder) for folder in folders if folder != kept],
            )
            for kept in list(folders)[:3]
            if len(folders) > 1 and listing.root.path not in folders
        ]
        return Ambiguity(f"lists a name that may mean {one} or for {other}", advice)
    located = [row for row in rows if row.path and _is_known(locator.locate(row.path))]
    if 2 * len(located) <= len(rows):
        return _NO_TABLE
    options = found.options
    if not (options.columns.label_column or options.labels.label_type != "auto"):
        if odd := next(
            (row for row in rows if isinstance(row.label, str) and _NO_LABEL.search(row.label)),
            None,
        ):
            why = (
                f"has text after its paths, such as {quoted(odd.label)}, that does not look like "
                "a label"
            )
            return Ambiguity(f"{why}. If that text is the label, give --label-type text")
    return None


def _is_known(located: Located) -> bool:
    return located.is_there or located.is_ignored


def _split_of(listing: FolderListing, path: str) -> str | None:
    """The split that a file's name gives, spelled as its folder spells it if they agree."""
    folder = listing.folder_at(paths.parent(path)) or listing.root
    name = paths.name(path)
    stem = names.stem(name.removesuffix(".gz"))
    is_of_all = name in names.METADATA_FILES or "partition" in name.lower()
    is_of_an_image = listing.index.count(normal(stem)) > 0
    named = None if is_of_all or is_of_an_image else split_in(_WORD_LIST.sub(" ", stem))
    if not named or usual_name(named.word) == usual_name(folder.split):
        return folder.split
    return named.word if name.startswith(("instances", "person")) else short_name(named.word)


def _options_for(listing: FolderListing, path: str) -> Options:
    """The options for a table, with what the folder shows and the table alone would not."""
    options = listing.options
    if place := _column_of_masks(listing, path):
        return options.changed(mask_column=str(place))
    if options.columns.header is None and _starts_with_an_id(listing, path):
        columns = dataclasses.replace(options.columns, header=False)
        return dataclasses.replace(options, columns=columns)
    # Roboflow's _classes.csv has a column of 0 and 1 for each class.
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


def _column_of_masks(listing: FolderListing, path: str) -> int | None:
    """In a list with no header: the number of the column that names the masks of the folder."""
    masks, options = masks_of(listing).files, listing.options
    if not masks or options.kinds.mask_column or options.columns.label_column:
        return None
    line = listing.start_of(path)[:2000].decode("utf-8-sig", "replace").lstrip().partition("\n")[0]
    first, *others = re.split(r"[\s,;]+", line.strip())
    if len(others) != 1 or not (is_media_name(first) and is_media_name(others[0])):
        return None
    locator = ListingLocator(listing, path, None, lambda image: True)
    resolved = resolve_path(others[0], paths.parent(path))
    return 2 if locator.find(others[0], resolved, is_main=False) in masks else None


def _starts_with_an_id(listing: FolderListing, path: str) -> bool:
    """Whether the first line starts with an image's stem, which would pass for a header."""
    start = listing.start_of(path)[:1000].decode("utf-8-sig", "replace")
    first = re.split(r"[\s,;|]", start.lstrip(), maxsplit=1)[0].strip('"')
    is_plain_to_see = is_media_name(first) or first.isdecimal()
    return not is_plain_to_see and listing.index.count(normal(paths.name(first))) > 0


def _multi(options: Options) -> Options:
    labels = dataclasses.replace(options.labels, multi_label=True)
    return dataclasses.replace(options, labels=labels)


def _with_several_labels(listing: FolderListing, lists: list[ListFile]) -> list[ListFile]:
    """If any row of a _classes.csv has two classes, every row has a list."""
    own = [file for file in lists if file.options.tables is not listing.options.tables]
    lines = (line for file in own for line in whole_text(file.path, file.options).splitlines()[1:])
    rows = csv.reader(lines, skipinitialspace=True)
    if not any([cell.strip() for cell in row[1:]].count("1") > 1 for row in rows):
        return lists
    return [file._replace(options=_multi(file.options)) if file in own else file for file in lists]


def _of_one_coco_task(
    listing: FolderListing, lists: list[ListFile], claims: dict[str, str], notes: ManifestNotes
) -> list[ListFile]:
    """Keeps the files of the task that --annotations chooses. COCO has a file for each task."""
    wanted = "person_keypoints" if "keypoints" in listing.options.objects.stored else "instances"
    tasks = {
        file.path: found[1]
        for file in lists
        if (found := _COCO_TASK.fullmatch(paths.name(file.path)))
    }
    if wanted not in tasks.values():
        return lists
    for path in (file for file, task in tasks.items() if task != wanted):
        claims[path] = PASSED_OVER
        if tasks[path] != "image_info":
            how = {
                "person_keypoints": "To store its keypoints instead, give --annotations keypoints.",
                "instances": "To store it instead, remove --annotations keypoints.",
            }.get(tasks[path], f"COCO's {tasks[path]} cannot be stored.")
            message = f"{path} is ignored. {how}"
            notes.findings.append(Finding("unused_data", message, 1, [paths.name(path)]))
    return [file for file in lists if file.path not in claims]
