"""The layout seam, and the rule for folders: every file is explained, or the folder is refused.

To add a layout, write a module that fits `Layout`, and name it in LAYOUTS.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.cells import is_image_name, is_video_name
from beam_tfrec.manifest.folders.evidence import BY_STEM, Evidence, Judge
from beam_tfrec.manifest.folders.label_maps import with_ids_of_a_map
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
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.folders.reading import PASSED_OVER, TABLE, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.ways import Candidate, unexplained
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


def explain(manifest: Manifest, options: Options) -> Iterator[Part | Manifest]:
    """The parts of a folder, or the files in it that hold its rows.

    Raises UsageError. One that is `Unexplained` has ways out, which are yet to be tried.
    """
    survey = Survey(manifest._replace(folder=manifest.path), options)
    if not survey.root.images_below:
        survey.open_archives(shards.other_archives(survey))
    if not survey.root.images_below:
        refuse_files_of_lake_tables(survey.files())
    candidates = sorted(_candidates(survey), key=lambda it: (it.reading.is_empty, len(it.left)))
    reading, left = candidates[0]
    if survey.root.images_below:
        refuse_files_of_lake_tables([*reading.claims, *left])
    elif not reading.claims:
        _refuse_the_other_medium(survey)
    if left or reading.doubts or _takes_the_projects_files(survey, reading):
        raise unexplained(survey, _all_candidates(survey, reading))
    ledger, is_refused = Ledger(survey), False
    try:
        yield from with_ids_of_a_map(survey, reading.parts(ledger), ledger)
    except UsageError as error:
        if not reading.claims or isinstance(error, storage.DamagedMember):
            raise
        is_refused = True
    losses = Losses(survey, ledger)
    is_refused |= bool(losses.count and not options.guards.max_rejects.amount)
    if is_refused or ledger.doubts or losses.folders:
        raise unexplained(survey, _all_candidates(survey, reading))
    yield from losses.as_rejects()
    yield Batch([], _account(survey, reading, ledger, losses))


def _refuse_the_other_medium(survey: Survey) -> None:
    """For a folder of videos that was asked for images, and the other way round."""
    wants_videos = bool(survey.options.cuts.clip_frames)
    found = next(filter(is_image_name if wants_videos else is_video_name, survey.files()), None)
    if found and wants_videos:
        raise survey.manifest.error(
            None,
            f"--clip-frames needs video files, and it holds images, such as "
            f"{survey.relative(found)}. To store each folder of frames as one record, leave that "
            "option out, and give --layout '{label}/{clip}/*' --group-by clip.",
        )
    if found:
        raise survey.manifest.error(
            None,
            f"it holds videos, such as {survey.relative(found)}. Say how many frames a clip has, "
            "as in --clip-frames 16.",
        )


def _takes_the_projects_files(survey: Survey, reading: Reading) -> bool:
    """Any other picture of a project is one that nothing lists, which is refused later."""
    project = project_of(survey)
    if not (project.folders or project.pictures):
        return False
    has_pictures = project.pictures or any(folder.images_below for folder in project.folders)
    if reading.takes_every_image and has_pictures:
        return True
    used = (path for path, role in reading.claims.items() if role != PASSED_OVER)
    return any(map(project.was_trained_into, used))


def _all_candidates(survey: Survey, best: Reading) -> list[Candidate]:
    found = _candidates(survey, are_all_wanted=True)
    return sorted(found, key=lambda it: it.reading.description != best.description)


def _layouts_for(options: Options) -> list[Layout]:
    """--layout says what the paths mean. With no label or split, it may only add columns."""
    pattern, usual = options.tables.layout, list(LAYOUTS.values())
    if not pattern:
        return usual
    if {"label", "split"}.isdisjoint(pattern.columns):
        return [images, voc, yolo, labelme, kitti, listed]
    return [images]


def _candidates(survey: Survey, are_all_wanted: bool = False) -> Iterator[Candidate]:
    """What an earlier layout claims speaks of the images, whatever the judge says of it."""
    options, judge = survey.options, Judge(survey)
    excused = {*options.tables.join, options.labels.classes, options.objects.mask_colors}
    claimed: dict[str, Evidence] = {}
    for layout in _layouts_for(options):
        if not (reading := layout.read(survey, judge)):
            continue
        if options.tables.layout and layout is not images and not reading.has_objects:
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
        yield Candidate(reading, left)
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
