"""A label map that lies in the folder gives the classes their ids, unless they have others."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.errors import Advice, quoted
from beam_tfrec.manifest import label_map
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.folders.reading import Doubt, Ledger
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.objects.sidecars import SidecarPart
from beam_tfrec.manifest.parts import Batch, Manifest, ManifestNotes, Part

_MOST_FILES = 20
_MOST_BYTES = 1 << 20
_SAMPLED_FILES, _SAMPLED_PARTS = 200, 3


class LabelMap(NamedTuple):
    path: str
    names: dict[int, str]

    @property
    def is_of_objects(self) -> bool:
        return self.path.lower().endswith(".pbtxt")


def label_maps_in(survey: Survey) -> list[LabelMap]:
    found = []
    for extension in (".pbtxt", ".json"):
        folders = (
            it for it in survey.folders() if len(it.others.get(extension, ())) <= _MOST_FILES
        )
        files = [path for folder in folders for path in folder.files(extension)]
        for path in sorted(files, key=lambda path: path.count("/"))[:_MOST_FILES]:
            if (names := _names_in(survey, path)) and not project_of(survey).owns(path):
                found.append(LabelMap(path, names))
    return found


def _names_in(survey: Survey, path: str) -> dict[int, str]:
    start = survey.start_of(path).decode("utf-8-sig", "replace")
    if not label_map.is_pbtxt(start):
        return label_map.from_json(start)
    try:
        return label_map.from_pbtxt(storage.read_stamped(path, _MOST_BYTES)[0].decode("utf-8-sig"))
    except (ValueError, storage.TooLarge) as error:
        raise survey.manifest._replace(path=path).error(
            None,
            f"this label map cannot be read: {error}. Mend it, or give it to --ignore-files.",
            [Advice("To number the classes without it", ignores=[survey.glob_for(path)])],
        ) from None


def with_ids_of_a_map(
    survey: Survey, parts: Iterable[Part | Manifest], ledger: Ledger
) -> Iterator[Part | Manifest]:
    """The same parts, and then the map's ids. Any doubt goes in the ledger."""
    maps = [] if survey.options.labels.classes else label_maps_in(survey)
    classes = _Classes(survey)
    for part in parts:
        if maps and not isinstance(part, Manifest):
            classes.look_at(part)
        yield part
    fitting = [found for found in maps if classes.are_named_in(found)]
    if not fitting:
        return
    why: str | None
    if rival := next((found for found in fitting if found.names != fitting[0].names), None):
        why = f"{survey.relative(rival.path)} gives other ids than it."
    else:
        why = classes.against(fitting[0])
    if not why:
        yield Batch([], classes.notes_for(fitting[0]))
        return
    ignoring = [survey.glob_for(found.path) for found in fitting]
    advice = [Advice("To number the classes without it", ignores=ignoring)]
    for found in fitting[:2] if classes.may_follow_a_file else ():
        if label_map.in_order(found.names) and found.is_of_objects:
            purpose = f"To take the ids of {survey.relative(found.path)}"
            advice.insert(-1, Advice(purpose, ["--classes", found.path]))
    why = f"{survey.relative(fitting[0].path)} gives the classes ids, but {why}"
    ledger.doubts.append(Doubt(why, advice, is_of_labels=False))


class _Classes:
    """What the first parts of a reading show of its classes."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._parsed = 0
        self._labels: set[str] = set()
        self._objects: set[str] = set()
        self._stated = ManifestNotes()

    def look_at(self, part: Part) -> None:
        if isinstance(part, Batch):
            self._stated.categories |= part.notes.categories
            self._stated.class_lists |= part.notes.class_lists
            self._stated.class_names = self._stated.class_names or part.notes.class_names
        if self._parsed == _SAMPLED_PARTS or (isinstance(part, Batch) and not part.rows):
            return
        if isinstance(part, SidecarPart):
            step = len(part.sidecars) // _SAMPLED_FILES + 1
            part = part._replace(sidecars=part.sidecars[::step])
        for batch in part.parse(self._survey.options):
            rows = [*batch.rows, *(it.annotated for it in batch.unjoined if it.annotated)]
            self._parsed += 1 if rows and self._parsed < _SAMPLED_PARTS else 0
            for row in rows:
                self._objects |= row.inputs.classes()
                listed = row.label if isinstance(row.label, list) else [row.label]
                self._labels.update(label for label in listed if isinstance(label, str))

    @property
    def may_follow_a_file(self) -> bool:
        return bool(self._objects) and not self._stated.categories

    def are_named_in(self, found: LabelMap) -> bool:
        """A map of other classes, as that of a pretrained model is, says nothing of ours."""
        names = set(found.names.values())
        if self._objects:
            return found.is_of_objects and not names.isdisjoint(self._objects)
        known = self._labels | self._survey.index.folder_names.keys()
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
                return "the annotations list them in another order."
        if lacking := sorted(self._objects - ids.keys()):
            return f"not the class {quoted(lacking[0])}."
        return None

    def notes_for(self, found: LabelMap) -> ManifestNotes:
        """A list is preferred to ids, since a dataset that is published then keeps its own."""
        notes = ManifestNotes(detected=[f"{found.path}: the ids of the classes"])
        listed = label_map.in_order(found.names)
        if not self._objects:
            notes.class_names = list(found.names.values())
        elif self._stated.categories or self._stated.class_lists:
            return ManifestNotes()
        elif listed and 0 not in found.names:
            notes.class_lists[self._survey.manifest.number] = listed
        else:
            notes.categories = dict(found.names)
        return notes
