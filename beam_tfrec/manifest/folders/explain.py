"""The layout seam, and the rule for folders: every file is explained, or the folder is refused.

To add a layout, write a module that fits `Layout`, and name it in LAYOUTS.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from beam_tfrec import storage
from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest.cells import is_video_name
from beam_tfrec.manifest.folders import trials
from beam_tfrec.manifest.folders.evidence import BY_STEM, Evidence, Judge
from beam_tfrec.manifest.folders.layouts import (
    images,
    kitti,
    labelme,
    listed,
    shards,
    table_parts,
    voc,
    webdataset,
    yolo,
)
from beam_tfrec.manifest.folders.losses import Losses
from beam_tfrec.manifest.folders.reading import PASSED_OVER, TABLE, Doubt, Ledger, Reading
from beam_tfrec.manifest.folders.refusal import globs_for, refusal
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.parts import Batch, Manifest, ManifestNotes, Part
from beam_tfrec.manifest.tables.lakes import refuse_files_of_lake_tables
from beam_tfrec.options import Options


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
    "table-parts": table_parts,
    "images": images,
}
_MOST_REASONS = 4
_MOST_ANSWERS = 6
_CONVERT = (
    "That format is not read. To store what it holds, write it as a table with a column of image "
    "names, or as COCO, Pascal VOC or YOLO."
)


class _Candidate(NamedTuple):
    reading: Reading
    left: dict[str, Evidence]
    """The files that speak of the images, and that it does not read."""


def explain(manifest: Manifest, options: Options) -> Iterator[Part | Manifest]:
    """The parts of a folder, or the files in it that hold its rows. Raises UsageError."""
    try:
        yield from _read(manifest, options)
    except _Unexplained as error:
        advice = trials.tried(error.survey, error.ways, _read)
        raise error.as_message(advice) from None


class _Unexplained(UsageError):
    """Its message is not written until its ways out have been tried."""

    def __init__(
        self,
        survey: Survey,
        ways: list[Advice],
        of_the_best_reading: list[Advice],
        as_message: Callable[[list[Advice]], UsageError],
    ) -> None:
        super().__init__(survey.root.path)
        self.survey, self.ways, self.as_message = survey, ways, as_message
        self.advice = of_the_best_reading


def _read(manifest: Manifest, options: Options) -> Iterator[Part | Manifest]:
    survey = Survey(manifest._replace(folder=manifest.path), options)
    if not survey.root.images_below:
        survey.open_archives(shards.other_archives(survey))
    if not survey.root.images_below:
        refuse_files_of_lake_tables(survey.files())
    candidates = sorted(_candidates(survey), key=lambda it: (it.reading.is_empty, len(it.left)))
    reading, left = candidates[0]
    refuse_files_of_lake_tables([*reading.claims, *left] if survey.root.images_below else [])
    if not (survey.root.images_below or reading.claims or options.cuts.clip_frames):
        if video := next(filter(is_video_name, survey.files()), None):
            why = (
                f"it holds videos, such as {survey.relative(video)}. Say how many frames a clip has"
            )
            raise manifest.error(None, f"{why}, as in --clip-frames 16.")
    if left or reading.doubts:
        raise _refuse(survey, candidates)
    ledger = Ledger(survey)
    try:
        yield from reading.parts(ledger)
    except UsageError as error:
        if not reading.claims or isinstance(error, storage.DamagedMember):
            raise
        ledger.doubts.append(Doubt(str(error), error.advice))
    losses = Losses(survey, ledger)
    if ledger.doubts or losses.folders or (losses.count and not options.guards.max_rejects.amount):
        raise _refuse(survey, list(_candidates(survey, are_all_wanted=True)), reading.description)
    yield from losses.as_rejects()
    yield Batch([], _account(survey, reading, ledger, losses))


def _candidates(survey: Survey, are_all_wanted: bool = False) -> Iterator[_Candidate]:
    """What an earlier layout claims speaks of the images, whatever the judge says of it."""
    options, judge = survey.options, Judge(survey)
    excused = {*options.tables.join, options.labels.classes, options.objects.mask_colors}
    claimed: dict[str, Evidence] = {}
    pattern = options.tables.layout
    says_it_all = pattern and not {"label", "split"}.isdisjoint(pattern.columns)
    for layout in [images] if says_it_all else LAYOUTS.values():
        if not (reading := layout.read(survey, judge)):
            continue
        if pattern and layout is not images and not reading.has_objects:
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


def _account(survey: Survey, reading: Reading, ledger: Ledger, losses: Losses) -> ManifestNotes:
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
    answers, own = list[Advice](), list[Advice]()
    for place, (reading, left) in enumerate(candidates):
        ledgers.append(ledger := Ledger(survey))
        try:
            for _ in reading.parts(ledger):
                pass
        except UsageError as error:
            ledger.doubts.append(Doubt(str(error), error.advice))
        losses, doubts = Losses(survey, ledger), reading.doubts + ledger.doubts
        settling = Advice("") if ledger.doubts else losses.advice()
        settling = settling._replace(
            ignores=[*settling.ignores, *globs_for(survey, left, reading.claims)]
        )
        if place == 0:
            reasons = [*_why_left(survey, left), *(it.why for it in doubts[:1])]
            reasons += [] if ledger.doubts else losses.reasons()
        for path, doubt in reading.unreadable.items():
            # An answer for train.csv is one for its sibling valid.csv too.
            alike = [it for it, other in reading.unreadable.items() if other.advice == doubt.advice]
            others = globs_for(survey, left.keys() - alike, [*alike, *reading.claims])
            if path == alike[0]:
                answers += [it._replace(ignores=[*it.ignores, *others]) for it in doubt.advice]
        if doubts:
            advice += [it.together_with(settling) for it in doubts[0].advice]
        elif not reading.is_empty and (survey.root.images_below or reading.claims):
            purpose = f"To read it as {reading.description}, and leave the rest out"
            advice.append(settling._replace(purpose=purpose))
        if place == 0:
            own = advice[:] if doubts else [settling._replace(purpose="To leave the rest out")]
    reading, left = candidates[0]
    if left and not answers and len(advice) < 2:
        reasons.append(_CONVERT)
    as_message = functools.partial(refusal, survey, reading, ledgers[0], left, reasons)
    return _Unexplained(survey, [*answers[:_MOST_ANSWERS], *advice], answers or own, as_message)


def _why_left(survey: Survey, left: dict[str, Evidence]) -> Iterator[str]:
    """One file of each kind stands for the others."""
    kinds: dict[tuple[str, str, str], list[str]] = {}
    for path, evidence in sorted(left.items()):
        alone = path if evidence.kind == TABLE and "is part of" not in evidence.why else ""
        kinds.setdefault((path.rpartition(".")[2], evidence.kind, alone), []).append(path)
    for first, *others in list(kinds.values())[:_MOST_REASONS]:
        more = f" So it is with {len(others):,} more." if others else ""
        yield f"{survey.relative(first)} is not read, and {left[first].why.rstrip('.')}.{more}"
