"""A label map that lies in the folder gives the classes their ids, unless they have others."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import label_map
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.folders.layout_match import Ambiguity, ImageUsage
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.objects.sidecars import SidecarChunk

_MOST_FILES = 20
_MOST_BYTES = 1 << 20
_SAMPLED_FILES, _SAMPLED_CHUNKS = 200, 3


class LabelMap(NamedTuple):
    """A file that gives the classes ids, and the name of each id."""

    path: str
    names: dict[int, str]

    @property
    def is_of_objects(self) -> bool:
        return self.path.lower().endswith(".pbtxt")


def label_maps_in(listing: FolderListing) -> list[LabelMap]:
    found = []
    for extension in (".pbtxt", ".json"):
        folders = (
            folder
            for folder in listing.folders()
            if len(folder.others.get(extension, ())) <= _MOST_FILES
        )
        files = [path for folder in folders for path in folder.files(extension)]
        for path in sorted(files, key=lambda path: path.count("/"))[:_MOST_FILES]:
            if (names := _names_in(listing, path)) and not project_of(listing).owns(path):
                found.append(LabelMap(path, names))
    return found


def _names_in(listing: FolderListing, path: str) -> dict[int, str]:
    start = listing.start_of(path).decode("utf-8-sig", "replace")
    if not label_map.is_pbtxt(start):
        return label_map.from_json(start)
    try:
        return label_map.from_pbtxt(storage.read_stamped(path, _MOST_BYTES)[0].decode("utf-8-sig"))
    except (ValueError, storage.TooLarge) as error:
        raise listing.manifest._replace(path=path).error(
            None,
            f"this label map cannot be read: {error}. Correct the file, or ignore it with "
            "--ignore-files.",
            [
                Advice(
                    "To number the classes without the label map", ignores=[listing.glob_for(path)]
                )
            ],
        ) from None


def with_ids_of_a_map(
    listing: FolderListing, chunks: Iterable[Chunk | Manifest], usage: ImageUsage
) -> Iterator[Chunk | Manifest]:
    """Yields the same chunks, and then the label map's ids.

    Any ambiguity is added to the image usage.
    """
    maps = [] if listing.options.labels.classes else label_maps_in(listing)
    classes = _Classes(listing)
    for chunk in chunks:
        if maps and not isinstance(chunk, Manifest):
            classes.look_at(chunk)
        yield chunk
    fitting = [found for found in maps if classes.are_named_in(found)]
    if not fitting:
        return
    why: str | None
    if rival := next((found for found in fitting if found.names != fitting[0].names), None):
        why = f"{listing.relative(rival.path)} gives them different ids."
    else:
        why = classes.against(fitting[0])
    if not why:
        yield Batch([], classes.notes_for(fitting[0]))
        return
    ignoring = [listing.glob_for(found.path) for found in fitting]
    advice = [Advice("To number the classes without the label map", ignores=ignoring)]
    if classes.may_follow_a_file:
        for found in fitting[:2]:
            if label_map.in_order(found.names) and found.is_of_objects:
                purpose = f"To take the ids of {listing.relative(found.path)}"
                advice.insert(-1, Advice(purpose, ["--classes", found.path]))
    why = f"{listing.relative(fitting[0].path)} gives ids to the classes, but {why}"
    usage.ambiguities.append(Ambiguity(why, advice, is_of_labels=False))


class _Classes:
    """What the first chunks of a layout match show of its classes."""

    def __init__(self, listing: FolderListing) -> None:
        self._listing = listing
        self._parsed = 0
        self._labels: set[str] = set()
        self._objects: set[str] = set()
        self._stated = ManifestNotes()

    def look_at(self, chunk: Chunk) -> None:
        if isinstance(chunk, Batch):
            self._stated.categories |= chunk.notes.categories
            self._stated.class_lists |= chunk.notes.class_lists
            self._stated.class_names = self._stated.class_names or chunk.notes.class_names
        if self._parsed == _SAMPLED_CHUNKS or (isinstance(chunk, Batch) and not chunk.rows):
            return
        if isinstance(chunk, SidecarChunk):
            step = len(chunk.sidecars) // _SAMPLED_FILES + 1
            chunk = chunk._replace(sidecars=chunk.sidecars[::step])
        for batch in chunk.parse(self._listing.options):
            rows = [
                *batch.rows,
                *(waiting.annotated for waiting in batch.unjoined if waiting.annotated),
            ]
            self._parsed += 1 if rows and self._parsed < _SAMPLED_CHUNKS else 0
            for row in rows:
                self._objects |= row.inputs.classes()
                listed = row.label if isinstance(row.label, list) else [row.label]
                self._labels.update(label for label in listed if isinstance(label, str))

    @property
    def may_follow_a_file(self) -> bool:
        return bool(self._objects) and not self._stated.categories

    def are_named_in(self, found: LabelMap) -> bool:
        """Whether the map names our classes. A pretrained model's map names others."""
        names = set(found.names.values())
        if self._objects:
            return found.is_of_objects and not names.isdisjoint(self._objects)
        known = self._labels | self._listing.index.folder_names.keys()
        is_the_same_set = bool(self._labels) and self._labels <= names <= known
        return is_the_same_set and not self._stated.class_names

    def against(self, found: LabelMap) -> str | None:
        ids = {name: number for number, name in found.names.items()}
        for number, name in self._stated.categories.items():
            if ids.get(name, number) != number:
                return f"the annotations give {quoted(name)} the id {number}, and not {ids[name]}."
        for listed in self._stated.class_lists.values():
            shared = [name for name in listed if name in ids]
            if shared != sorted(shared, key=ids.__getitem__):
                return "the annotations list the classes in another order."
        if lacking := sorted(self._objects - ids.keys()):
            return f"it does not have the class {quoted(lacking[0])}."
        return None

    def notes_for(self, found: LabelMap) -> ManifestNotes:
        """The notes that apply a map.

        A list of classes is preferred to ids, since a published dataset then keeps its own.
        """
        notes = ManifestNotes(detected=[f"{found.path}: the ids of the classes"])
        listed = label_map.in_order(found.names)
        if not self._objects:
            notes.class_names = list(found.names.values())
        elif self._stated.categories or self._stated.class_lists:
            return ManifestNotes()
        elif listed and 0 not in found.names:
            notes.class_lists[self._listing.manifest.number] = listed
        else:
            notes.categories = dict(found.names)
        return notes
