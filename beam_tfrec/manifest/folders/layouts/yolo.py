"""YOLO, as Ultralytics, Roboflow, CVAT and Darknet lay it out: a data.yaml, or a folder."""

import functools
import re
from collections import Counter
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.folders import exports, sidecar_files
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    ANNOTATION,
    CLASS_LIST,
    PASSED_OVER,
    TABLE,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.objects import rules
from beam_tfrec.manifest.objects.sidecars import Sidecar, chunks_of
from beam_tfrec.manifest.objects.yolo_labels import YoloReader
from beam_tfrec.manifest.objects.yolo_yaml import Description, describe
from beam_tfrec.manifest.opened import OpenManifest
from beam_tfrec.manifest.paths import resolve_path
from beam_tfrec.manifest.text import lines_of, whole_text
from beam_tfrec.model import Finding
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import split_of_folder, usual_name
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.options.objects import KeypointShape
from beam_tfrec.storage import paths

_YAML = (".yaml", ".yml")
_KEYS = [
    re.compile(rf"""(?:^|[\r{{,])\s*["']?(?:{key})["']?\s*:""", re.M | re.I)
    for key in ("train|val(?:id(?:ation)?)?|test", "names|nc")
]
_ROW = re.compile(
    rb"(?:\xef\xbb\xbf|\xff\xfe)?\s*\d+(?:\.0*)?"
    rb"(?:[ \t]+-?[01]?(?:[.,]\d+(?:e-\d+)?|(?<=\d))){4}(?:\s|$)"
)
_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "classes.names")
_MOST_YAML_FILES = 20


def recognises(opened: OpenManifest) -> bool:
    return opened.manifest.path.lower().endswith(_YAML)


def scan(opened: OpenManifest) -> Iterator[Chunk]:
    """Yields the chunks of a data.yaml that was given.

    It says outright what is meant, so the files beside it are not classified.
    """
    manifest, options = opened.manifest, opened.options
    described = _Described(manifest, manifest.path, options)
    sources = [path for found in described.sources.values() for path in found]
    listing = FolderListing(manifest._replace(path=_root_of(sources, options)), options)
    yield from described.chunks(listing, described.pair(listing), ImageUsage(listing))


def _root_of(sources: list[str], options: Options) -> str:
    """The folder that holds all the images and labels of these sources."""
    folders = []
    for source in sources:
        if storage.stat(source) and not storage.is_archive(source):
            lines = filter(None, _lines(source, options))
            home, prefixes = paths.parent(source), options.tables.replace_prefix
            named = {paths.parent(resolve_path(line, home, prefixes)) for line in lines}
            folders += list(filter(storage.is_folder, named)) or [home]
        else:
            folders.append(source)
    above = [f"{folder}/".rpartition("/images/")[0] or folder for folder in folders]
    return paths.common_folder(above) or above[0]


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    files = [
        path for path in list(listing.files(*_YAML))[:_MOST_YAML_FILES] if _describes(listing, path)
    ]
    files = [path for path in files if not project_of(listing).owns(path)] or files
    pairing = sidecar_files.pair(listing, ".txt", _ROW.match)
    has_folders = any(folder.name.lower() in ("images", "labels") for folder in listing.folders())
    # A classifier's folders of splits and classes may come with a data.yaml too.
    if not pairing and not (files and has_folders):
        return None
    caches = dict.fromkeys(listing.files(".cache"), PASSED_OVER)
    if pairing and not files:
        return _undescribed(listing, pairing, caches)
    ambiguities = []
    if len(files) > 1:
        advice = [Advice(f"For {listing.relative(file)}", manifests=[file]) for file in files[:5]]
        ambiguities.append(
            Ambiguity(
                "Several YAML files describe this dataset. Give one of them as the input.", advice
            )
        )
    claims = caches | dict.fromkeys(files, CLASS_LIST) | (pairing.claims if pairing else {})
    if ambiguities or not listing.options.objects.stored:
        return LayoutMatch("YOLO", claims, lambda _: iter(()), ambiguities, has_objects=True)
    described = _Described(exports.with_key_root(listing, files), files[0], listing.options)
    sidecars = described.pair(listing)
    claims |= {sidecar.file: ANNOTATION for sidecar in sidecars if sidecar.file}
    claims |= {source: TABLE for found in described.sources.values() for source in found}
    chunks = functools.partial(described.chunks, listing, sidecars)
    return LayoutMatch("YOLO", claims, chunks, has_objects=True)


def _describes(listing: FolderListing, path: str) -> bool:
    start = storage.read_range(path, 0, 1 << 20).replace(b"\0", b"").decode("ascii", "ignore")
    return all(key.search(start) for key in _KEYS)


def _undescribed(
    listing: FolderListing, pairing: sidecar_files.Pairing, claims: dict[str, str]
) -> LayoutMatch:
    members, options = sidecar_files.RowSelection(listing, pairing), listing.options
    listed = [path for path in listing.files() if paths.name(path) in _NAME_FILES]
    listed.sort(key=lambda path: (path.count("/"), _NAME_FILES.index(paths.name(path))))

    def chunks(usage: ImageUsage) -> Iterator[Chunk]:
        # The export's own file says what its numbers mean. --classes then only orders the names.
        if not (file := next(iter(listed), options.labels.classes)):
            raise listing.manifest.error(
                None,
                "these are YOLO's label files, but no data.yaml or classes.txt names their "
                "classes. List the names in a file for --classes, or give --annotations none.",
            )
        classes = _names_in(members.manifest, file, options)
        for other in listed[1:]:
            if _names_in(members.manifest, other, options) != classes:
                raise listing.manifest.error(None, f"{file} and {other} list different classes.")
        sidecars = members.sidecars(usage, bare_are_empty=True)
        members.report_orphans()
        shape = KeypointShape(0, 0) if options.objects.needs_outlines else None
        reader = YoloReader(members.manifest, classes, options.objects.keypoint_shape or shape)
        yield from _chunks(listing.root.path, reader, sidecars, members.notes, options)

    claims |= members.claims | dict.fromkeys(listed, CLASS_LIST)
    return LayoutMatch("YOLO", claims, chunks, has_objects=True)


class _Described:
    """An export with a data.yaml."""

    def __init__(self, manifest: Manifest, file: str, options: Options) -> None:
        self._manifest, self._file, self._options = manifest, file, options
        rules.check_options(manifest, options, "YOLO")
        self._description: Description = describe(
            manifest._replace(path=file), whole_text(file, options)
        )
        self._notes = ManifestNotes(unused_columns=set(self._description.unread))
        self.sources = {
            split: [path for source in listed if (path := self._locate(split, source))]
            for split, listed in self._description.sources.items()
        }
        """For each split, the folders and lists of images that are there."""

    def pair(self, listing: FolderListing) -> list[Sidecar]:
        labels, splits, sidecars = _LabelFiles(listing), dict[str, str](), []
        for split, sources in self.sources.items():
            listed = [image for source in sources for image in _images_in(listing, source, split)]
            if listed and splits.keys() >= set(listed):
                message = (
                    f"{self._file}: the split {split} is ignored, because all its images are in "
                    f"{splits[listed[0]]} too."
                )
                self._notes.findings.append(Finding("unused_data", message, len(listed), [split]))
                continue
            splits |= dict.fromkeys(listed, split)
            own = rules.own_split(split, self._manifest, self._options)
            sidecars += [Sidecar(labels.take(image), image, own) for image in listed]
        if strays := labels.left():
            some_files = counted(len(strays), "label file[s] [belongs|belong]")
            message = f"{some_files} to no image of any split."
            message += f" One of them is {strays[0]}."
            self._notes.findings.append(
                Finding("unused_data", message, len(strays), strays[:FINDING_EXAMPLES])
            )
        return sidecars

    def chunks(
        self, listing: FolderListing, sidecars: list[Sidecar], usage: ImageUsage
    ) -> Iterator[Chunk]:
        manifest, options, description = self._manifest, self._options, self._description
        for sidecar in sidecars:
            usage.take_path(sidecar.image or "")
        if isinstance(classes := description.names, str):
            if not storage.stat(path := resolve_path(classes, paths.parent(self._file))):
                raise manifest.error(
                    None,
                    "names should be a list or the path of a file, but there is no file "
                    f"{quoted(classes)}.",
                )
            classes = _names_in(manifest, path, options)
        shape = options.objects.keypoint_shape or description.shape
        reader = YoloReader(manifest, classes, shape, description.channels)
        yield from _chunks(self._file, reader, sidecars, self._notes, options)

    def _locate(self, split: str, source: str) -> str | None:
        """Where a split's source really is, or None if it is missing.

        `path` is often another machine's, and Roboflow's sources start with a ../ too many.
        """
        file, stated = self._file, self._description.path
        home, image_root = paths.parent(file), self._options.columns.image_root
        prefixes = self._options.tables.replace_prefix
        roots = [image_root] if image_root else [resolve_path(stated, home, prefixes), home]
        if stated and not image_root:
            roots += [
                paths.join(parent, paths.name(roots[0])) for parent in (home, paths.parent(home))
            ]
        inside = re.sub(r"^(?:\.\.[/\\])+", "", source)
        candidates = [
            resolve_path(spelled, root, prefixes) for root in roots for spelled in (source, inside)
        ]
        # Beside another export, ../train/images exists too, and is not the one that is meant.
        if source != inside and not stated:
            candidates.reverse()
        others = [*_respelled(inside, split, home)]
        if not image_root:
            others += _from_another_root(paths.join(stated or ".", inside), home, self._manifest)
        for path in [*candidates, *others]:
            if storage.stat(path) or storage.is_folder(path):
                return path
        message = f"{split} is {quoted(source)}, but there is no {candidates[0]}."
        if split == "train" or len(self._description.sources) == 1:
            raise self._manifest.error(
                None, f"{message} Give the dataset's root folder as --image-root."
            )
        if source == f"../{'valid' if split == 'val' else split}/images":
            # Roboflow names all three splits, even those that it does not write.
            self._notes.detected.append(f"{file}: {message}")
        else:
            message = f"{file}: {message} This split is ignored."
            self._notes.findings.append(Finding("missing_annotations", message, 1, [split]))
        return None


def _respelled(source: str, split: str, home: str) -> Iterator[str]:
    """Where a source may be once its folder is renamed, or the export has left its machine."""
    *above, last = source.replace("\\", "/").rstrip("/").split("/")
    spellings = ["val", "valid", "validation"] if usual_name(split) == "validation" else []
    for ending in ([*above[-1:], last], [last]):
        named = [name for name in ending if split_of_folder(names.stem(name))]
        if not named:
            continue
        for spelling in [*named[:1], *spellings]:
            yield paths.join(home, *(spelling if name == named[0] else name for name in ending))


def _from_another_root(source: str, home: str, manifest: Manifest) -> Iterator[str]:
    """A description in config/ has paths from the top of its project, which may have moved.

    At least two names of the path must fit, and no folder above the one that was given is tried.
    """
    steps = [name for name in source.replace("\\", "/").split("/") if name not in ("", ".", "..")]
    top, roots = manifest.folder or paths.parent(home), [home]
    while roots[-1].startswith(f"{top}/"):
        roots.append(paths.parent(roots[-1]))
    for start in range(max(len(steps) - 1, 1)):
        yield from (paths.join(root, *steps[start:]) for root in roots)


def _images_in(listing: FolderListing, source: str, split: str) -> list[str]:
    if folder := listing.folder_at(source):
        return [inner.file(name) for inner, name in folder.images_in_order()]
    if listing.is_ignored(source):
        return []
    if storage.is_folder(source):
        elsewhere = FolderListing(listing.manifest._replace(path=source), listing.options)
        return _images_in(elsewhere, source, split)
    found = sidecar_files.images_in_list(listing, source, split, sidecar_files.is_photo)
    return [image.path if image else path for path, image in found]


class _LabelFiles:
    """Finds label files by Ultralytics' rule: the last images/ becomes labels/, or else the file
    lies beside its image.
    """

    def __init__(self, listing: FolderListing) -> None:
        self._listing = listing
        self._folders: dict[str, dict[str, str]] = {}
        self._taken: set[str | None] = set()

    def take(self, image: str) -> str | None:
        before, images, after = image.rpartition("/images/")
        places = (f"{before}/labels/{after}", image) if images else (image,)
        for path in places:
            if (folder := paths.parent(path)) not in self._folders:
                self._folders[folder] = self._by_image(folder)
            if found := self._folders[folder].get(normal(names.stem(path))):
                break
        self._taken.add(found)
        return found

    def _by_image(self, folder: str) -> dict[str, str]:
        """A folder's label files, by the path that each one's image would have there, without an
        extension.
        """
        files = {normal(names.stem(path)): path for path in self._in(folder)}
        for own, path in list(files.items()):
            if not self._listing.index.count(paths.name(own)):
                for stem in self._listing.matcher.other_spellings(paths.name(own)):
                    files.setdefault(normal(paths.join(folder, stem)), path)
        return files

    def left(self) -> list[str]:
        """The label files that no image took.

        If there are only a few, they are opened to see that they are no notes or lists.
        """
        files = [file for known in self._folders.values() for file in known.values()]
        left = sorted(set(files) - self._taken)
        return [
            file for file in left if len(left) > 100 or _ROW.match(self._listing.start_of(file))
        ]

    def _in(self, path: str) -> list[str]:
        listing = self._listing
        if not f"{path}/".startswith(listing.root.file("")):
            listing = FolderListing(listing.manifest._replace(path=path), listing.options)
        folder = listing.folder_at(path)
        return folder.files(".txt") if folder else []


def _chunks(
    place: str, reader: YoloReader, sidecars: list[Sidecar], notes: ManifestNotes, options: Options
) -> Iterator[Chunk]:
    manifest, shape = reader.manifest, reader.shape
    rules.check_options(manifest, options, "YOLO")
    if twice := [name for name, count in Counter(reader.names).items() if count > 1]:
        raise manifest.error(None, f"two classes are called {quoted(twice[0])}. Rename one.")
    if "keypoints" in options.objects.stored and not (shape and shape.points):
        raise manifest.error(
            None,
            "there is no kpt_shape to say how many keypoints an object has. Give --keypoint-shape.",
        )
    _name_missing_files(manifest, sidecars, notes)
    notes.class_lists[manifest.number] = reader.names
    notes.detected.append(f"{place}: YOLO, with {len(reader.names):,} classes")
    yield Batch([], notes)
    yield from chunks_of(manifest, reader, sidecars)


def _lines(path: str, options: Options) -> list[str]:
    return [line.strip() for line in lines_of(whole_text(path, options).rstrip())]


def _names_in(manifest: Manifest, path: str, options: Options) -> list[str]:
    found = list(map(normal, _lines(path, options)))
    if not found or "" in found:
        raise manifest._replace(path=path).error(
            [*found, ""].index("") + 1,
            "the line is blank, but each line's number is a class id. Write a class name on it.",
        )
    return found


def _name_missing_files(manifest: Manifest, sidecars: list[Sidecar], notes: ManifestNotes) -> None:
    missing = [str(sidecar.image) for sidecar in sidecars if not sidecar.file]
    if missing and len(missing) == len(sidecars):
        raise manifest.error(
            None,
            f"none of the {len(missing):,} images has a label file. The label file of "
            f"{missing[0]} should have the same path, with labels/ in place of images/ and the "
            "extension .txt.",
        )
    if missing:
        message = (
            f"{len(missing):,} of {len(sidecars):,} images have no label file, and are stored "
            f"with no objects. One of them is {missing[0]}. If an image has no objects, give it "
            "an empty label file."
        )
        examples = [rules.image_key(image, manifest) for image in missing[:FINDING_EXAMPLES]]
        notes.findings.append(Finding("missing_annotations", message, len(missing), examples))
