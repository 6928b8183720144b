"""The layout seam, and the rule for folders: every file is explained, or the folder is refused.

To add a layout, write a module that fits `Layout`, and name it in LAYOUTS.
"""

import glob
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from beam_tfrec import storage
from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest.cells import is_image_name
from beam_tfrec.manifest.folders.evidence import BY_STEM, Evidence, Judge
from beam_tfrec.manifest.folders.layouts import (
    images,
    kitti,
    labelme,
    listed,
    shards,
    voc,
    webdataset,
    yolo,
)
from beam_tfrec.manifest.folders.reading import PASSED_OVER, TABLE, Doubt, Ledger, Reading
from beam_tfrec.manifest.folders.refusal import globs_for, refusal
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.manifest.parts import PART_ROWS, Batch, Manifest, ManifestNotes, Part
from beam_tfrec.manifest.paths import key_of
from beam_tfrec.model import Inputs, Origin, Ref, Rejection, Row
from beam_tfrec.options import Options
from beam_tfrec.storage import paths


class Layout(Protocol):
    def read(self, survey: Survey, judge: Judge) -> Reading | None:
        """What it makes of the folder, or None if nothing there is of its kind."""


# The reading that leaves the fewest files wins. Of two that leave none, it is the earlier.
LAYOUTS: dict[str, Layout] = {
    "shards": shards,
    "voc": voc,
    "yolo": yolo,
    "labelme": labelme,
    "kitti": kitti,
    "webdataset": webdataset,
    "listed": listed,
    "images": images,
}
_MOST_REASONS = 4
_MOST_ANSWERS = 6
_CONVERT = (
    "That format is not read. To store what it holds, write it as a table with a column of image "
    "names, or as COCO, Pascal VOC or YOLO."
)
_LAST_PART = 1 << 30


class _Candidate(NamedTuple):
    reading: Reading
    left: dict[str, Evidence]
    """The files that speak of the images, and that it does not read."""


def explain(manifest: Manifest, options: Options) -> Iterator[Part | Manifest]:
    """The parts of a folder, or the files in it that hold its rows. Raises UsageError."""
    survey = Survey(manifest, options)
    if not survey.root.images_below:
        survey.open_archives(shards.other_archives(survey))
    candidates = sorted(_candidates(survey), key=lambda it: (it.reading.is_empty, len(it.left)))
    reading, left = candidates[0]
    if left or reading.doubts:
        raise _refuse(survey, candidates)
    ledger = Ledger(survey)
    try:
        yield from reading.parts(ledger)
    except UsageError as error:
        if not reading.claims or isinstance(error, storage.DamagedMember):
            raise
        ledger.doubts.append(Doubt(str(error)))
    losses = _Losses(survey, ledger)
    if ledger.doubts or losses.folders or (losses.count and not options.guards.max_rejects.amount):
        raise _refuse(survey, list(_candidates(survey, are_all_wanted=True)), reading.description)
    yield from losses.as_rejects()
    yield Batch([], _account(survey, reading, ledger, losses))


def _candidates(survey: Survey, are_all_wanted: bool = False) -> Iterator[_Candidate]:
    """What an earlier layout claims speaks of the images, whatever the judge says of it."""
    options, judge = survey.options, Judge(survey)
    excused = {*options.tables.join, options.labels.classes, options.objects.mask_colors}
    claimed: dict[str, Evidence] = {}
    for layout in [images] if options.tables.layout else LAYOUTS.values():
        if not (reading := layout.read(survey, judge)):
            continue
        if reading.has_objects and not options.objects.stored:
            excused |= reading.claims.keys()
            continue
        explained = {path for path in (*reading.claims, *excused) if path}
        left = judge.speaking(explained, reading.has_labels)
        if not options.objects.stored:
            left = {path: it for path, it in left.items() if it.kind != BY_STEM}
        left |= {path: it for path, it in claimed.items() if path not in explained}
        for path in reading.unreadable.keys() - excused:
            left[path] = claimed[path] = Evidence(TABLE, reading.unreadable[path].why)
        yield _Candidate(reading, left)
        if not (left or reading.doubts or are_all_wanted):
            return
        evidence = Evidence(TABLE, f"is part of {reading.description}")
        claimed |= {it: evidence for it, role in reading.claims.items() if role != PASSED_OVER}


class _Losses:
    """The samples that a reading would lose."""

    def __init__(self, survey: Survey, ledger: Ledger) -> None:
        self._survey, self._ledger = survey, ledger
        counts = {it: ledger.roles_in(it)[None] for it in survey.folders() if it.images}
        self.folders = list(self._untouched(survey.root))
        """Those below which no image is read. They are left out by name, and never as rejects."""
        whole = {inner for top in self.folders for inner in top.walk()}
        self._partly = {it: count for it, count in counts.items() if count and it not in whole}
        tops = (it.path for it in survey.folders() if storage.ARCHIVE_SUFFIX.search(it.path))
        archives = {storage.archive_of(path) for path in tops} - {None}
        self.hidden = [
            it
            for archive in sorted(map(str, archives))
            for it in storage.hidden_members(archive)
            if survey.folder_at(paths.parent(it.path)) and not survey.is_ignored(it.path)
        ]
        """Members of archives that a later one of the same name hides."""
        self._replaced = [it.path for it in self.hidden if it.differs]
        self.unlisted = sum(self._partly.values())
        self.replaced_images = sum(map(is_image_name, self._replaced))
        self.count = self.unlisted + len(self._replaced)

    def _untouched(self, folder: Folder) -> Iterator[Folder]:
        for inner in folder.folders:
            below = [it for it in inner.walk() if it.images]
            if below and all(map(self._ledger.is_untouched, below)):
                yield from [inner] if not any(it.others for it in inner.walk()) else below
            else:
                yield from self._untouched(inner)

    def reasons(self) -> Iterator[str]:
        relative = self._survey.relative
        for folder in self.folders[:_MOST_REASONS]:
            yield f"Nothing lists or annotates the images in {relative(folder.path)}/."
        if self._partly:
            first = relative(next(self._unlisted()))
            yield f"Nothing lists or annotates {self.unlisted:,} image(s), such as {first}."
        if self._replaced:
            yield (
                f"{len(self._replaced):,} member(s) of an archive, such as "
                f"{relative(self._replaced[0])}, are hidden by a later one of the same name that "
                "differs. If both are samples, pack them under names of their own."
            )

    def advice(self) -> Advice:
        ignores = [self._survey.glob_for(it.path) for it in self.folders]
        if len(ignores) > 20:
            ignores = _by_shared_name(self._survey, self.folders, self._ledger) or ignores
        if self.count == self.unlisted <= _MOST_REASONS:
            return Advice("", (), [*ignores, *map(self._survey.glob_for, self._unlisted())])
        is_allowed = self._survey.options.guards.max_rejects.amount or not self.count
        return Advice("", [] if is_allowed else ["--max-rejects", str(self.count)], ignores)

    def _unlisted(self) -> Iterator[str]:
        return (image.path for it in self._partly for image in self._ledger.left_in(it))

    def as_rejects(self) -> Iterator[Batch]:
        """So that --max-rejects bounds them, and each has its line in rejects.jsonl."""
        manifest = self._survey.manifest
        unlisted = Rejection("not_listed", "nothing in its folder lists or annotates it.")
        replaced = Rejection("hidden_member", "a later member of the archive has the same name.")
        lost = itertools.chain(
            ((path, "", unlisted) for path in self._unlisted()),
            (
                (path, f"#{number}", replaced)
                for number, path in enumerate(filter(is_image_name, self._replaced), 1)
            ),
        )
        rows = (
            Row(
                key_of(path, manifest) + suffix,
                manifest.split,
                None,
                Inputs((Ref(path),)),
                Origin(manifest.path, None, (manifest.number, _LAST_PART, place)),
                rejection=rejection._replace(path=path),
            )
            for place, (path, suffix, rejection) in enumerate(lost)
        )
        while some := list(itertools.islice(rows, PART_ROWS)):
            yield Batch(some)


def _by_shared_name(survey: Survey, folders: list[Folder], ledger: Ledger) -> list[str]:
    """Such as "depth", for a folder of that name in each of a thousand scenes."""
    found = {it.name for it in folders}
    namesakes = (it for it in survey.folders() if it.name in found and it.images)
    is_safe = len(found) <= 20 and all(map(ledger.is_untouched, namesakes))
    return sorted(map(glob.escape, found)) if is_safe else []


def _account(survey: Survey, reading: Reading, ledger: Ledger, losses: _Losses) -> ManifestNotes:
    """Every file of the survey, by what it was taken for."""
    files = Counter({PASSED_OVER: survey.passed_over + len(losses.hidden) - losses.replaced_images})
    files["image"] = losses.replaced_images
    joined = dict.fromkeys(survey.options.tables.join, TABLE)
    for folder in survey.folders():
        for role, count in ledger.roles_in(folder).items():
            files[role or "image"] += count
        files.update(reading.claims.get(it) or joined.get(it, PASSED_OVER) for it in folder.files())
    return ManifestNotes(files=+files)


def _refuse(survey: Survey, candidates: list[_Candidate], chosen: str = "") -> UsageError:
    """Each reading is run for nothing but its losses, so that its advice covers those too."""
    candidates = sorted(candidates, key=lambda it: it.reading.description != chosen)
    reasons, advice, ledgers = [], list[Advice](), []
    answers: list[Advice] = []
    for place, (reading, left) in enumerate(candidates):
        ledgers.append(ledger := Ledger(survey))
        try:
            for _ in reading.parts(ledger):
                pass
        except UsageError as error:
            ledger.doubts.append(Doubt(str(error), error.advice))
        losses, doubts = _Losses(survey, ledger), reading.doubts + ledger.doubts
        settling = Advice("") if ledger.doubts else losses.advice()
        settling = settling._replace(
            ignores=[*settling.ignores, *globs_for(survey, left, reading.claims)]
        )
        if place == 0:
            reasons = [*_why_left(survey, left), *(it.why for it in doubts[:1])]
            reasons += [] if ledger.doubts else losses.reasons()
        for path, doubt in reading.unreadable.items():
            others = globs_for(survey, left.keys() - {path}, [path, *reading.claims])
            answers += [it._replace(ignores=[*it.ignores, *others]) for it in doubt.advice]
        if doubts:
            advice += [it.together_with(settling) for it in doubts[0].advice]
        elif not reading.is_empty and (survey.root.images_below or reading.claims):
            purpose = f"To read it as {reading.description}, and leave the rest out on purpose"
            advice.append(settling._replace(purpose=purpose))
    reading, left = candidates[0]
    if left and not answers and len(advice) < 2:
        reasons.append(_CONVERT)
    return refusal(survey, reading, ledgers[0], left, reasons, [*answers[:_MOST_ANSWERS], *advice])


def _why_left(survey: Survey, left: dict[str, Evidence]) -> Iterator[str]:
    """One file of each kind stands for the others."""
    kinds: dict[tuple[str, str, str], list[str]] = {}
    for path, evidence in sorted(left.items()):
        alone = path if evidence.kind == TABLE and "is part of" not in evidence.why else ""
        kinds.setdefault((path.rpartition(".")[2], evidence.kind, alone), []).append(path)
    for first, *others in list(kinds.values())[:_MOST_REASONS]:
        more = f" So it is with {len(others):,} more." if others else ""
        yield f"{survey.relative(first)} is not read, and {left[first].why.rstrip('.')}.{more}"
