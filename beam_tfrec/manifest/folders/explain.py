"""The layout seam, and the rule for folders: every file is explained, or the folder is refused.

To add a layout, write a module that fits `Layout`, and name it in LAYOUTS.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from beam_tfrec import storage
from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.cells import is_image_name, is_video_name
from beam_tfrec.manifest.chunks import Batch, Chunk, Manifest, ManifestNotes
from beam_tfrec.manifest.folders.advice.losses import Losses
from beam_tfrec.manifest.folders.advice.ways import Candidate, unexplained
from beam_tfrec.manifest.folders.evidence import BY_STEM, FileClassifier, FileVerdict
from beam_tfrec.manifest.folders.label_maps import with_ids_of_a_map
from beam_tfrec.manifest.folders.layout_match import PASSED_OVER, TABLE, ImageUsage, LayoutMatch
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
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.project import project_of
from beam_tfrec.manifest.tables.lakes import refuse_files_of_lake_tables
from beam_tfrec.options import Options


class Layout(Protocol):
    """One way in which a folder can be laid out. Each module in layouts/ is one."""

    def read(self, listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
        """The layout's match for the folder, or None if nothing there is of its kind."""


# The layout match that leaves the fewest files wins. Of two that leave none, the earlier wins.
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


def explain(manifest: Manifest, options: Options) -> Iterator[Chunk | Manifest]:
    """Yields the chunks of a folder, or the files in it that hold its rows.

    Raises UsageError. An `Unexplained` error carries ways out, which are yet to be tried.
    """
    listing = FolderListing(manifest._replace(folder=manifest.path), options)
    if not listing.root.images_below:
        listing.open_archives(shards.other_archives(listing))
    if not listing.root.images_below:
        refuse_files_of_lake_tables(listing.files())
    candidates = sorted(
        _candidates(listing),
        key=lambda candidate: (candidate.layout_match.is_empty, len(candidate.left)),
    )
    layout_match, left = candidates[0]
    if listing.root.images_below:
        refuse_files_of_lake_tables([*layout_match.claims, *left])
    elif not layout_match.claims:
        _refuse_the_other_medium(listing)
    if left or layout_match.ambiguities or _takes_the_projects_files(listing, layout_match):
        raise unexplained(listing, _all_candidates(listing, layout_match))
    usage, is_refused = ImageUsage(listing), False
    try:
        yield from with_ids_of_a_map(listing, layout_match.chunks(usage), usage)
    except UsageError as error:
        if not layout_match.claims or isinstance(error, storage.DamagedMember):
            raise
        is_refused = True
    losses = Losses(listing, usage)
    is_refused |= bool(losses.count and not options.guards.max_rejects.amount)
    if is_refused or usage.ambiguities or losses.folders:
        raise unexplained(listing, _all_candidates(listing, layout_match))
    yield from losses.as_rejects()
    yield Batch([], _account(listing, layout_match, usage, losses))


def _refuse_the_other_medium(listing: FolderListing) -> None:
    """Raises if the folder holds videos where images were asked for, or the other way round."""
    wants_videos = bool(listing.options.cuts.clip_frames)
    found = next(filter(is_image_name if wants_videos else is_video_name, listing.files()), None)
    if found and wants_videos:
        raise listing.manifest.error(
            None,
            "--clip-frames needs video files, but the folder holds images, such as "
            f"{listing.relative(found)}. To store each folder of frames as one record, remove "
            "--clip-frames, and give --layout '{label}/{clip}/*' --group-by clip.",
        )
    if found:
        raise listing.manifest.error(
            None,
            f"the folder holds videos, such as {listing.relative(found)}. Say how many frames a "
            "clip has, as in --clip-frames 16.",
        )


def _takes_the_projects_files(listing: FolderListing, layout_match: LayoutMatch) -> bool:
    """Whether the match would store a project's own plots or training output.

    A project's other pictures are ones that nothing lists, and are refused later.
    """
    project = project_of(listing)
    if not (project.folders or project.pictures):
        return False
    has_pictures = project.pictures or any(folder.images_below for folder in project.folders)
    if layout_match.takes_every_image and has_pictures:
        return True
    used = (path for path, role in layout_match.claims.items() if role != PASSED_OVER)
    return any(map(project.was_trained_into, used))


def _all_candidates(listing: FolderListing, best: LayoutMatch) -> list[Candidate]:
    found = _candidates(listing, are_all_wanted=True)
    return sorted(
        found, key=lambda candidate: candidate.layout_match.description != best.description
    )


def _layouts_for(options: Options) -> list[Layout]:
    """The layouts to try. A --layout with no label or split may only add columns to another."""
    pattern, usual = options.tables.layout, list(LAYOUTS.values())
    if not pattern:
        return usual
    if {"label", "split"}.isdisjoint(pattern.columns):
        return [images, voc, yolo, labelme, kitti, listed]
    return [images]


def _candidates(listing: FolderListing, are_all_wanted: bool = False) -> Iterator[Candidate]:
    """Yields each layout's match, with the files that it leaves unread.

    A file that an earlier layout claims speaks of the images, whatever the classifier says.
    """
    options, classifier = listing.options, FileClassifier(listing)
    excused = {*options.tables.join, options.labels.classes, options.objects.mask_colors}
    claimed: dict[str, FileVerdict] = {}
    for layout in _layouts_for(options):
        if not (layout_match := layout.read(listing, classifier)):
            continue
        if options.tables.layout and layout is not images and not layout_match.has_objects:
            continue
        if layout_match.has_objects and not options.objects.stored:
            excused |= layout_match.claims.keys()
            continue
        explained = {path for path in (*layout_match.claims, *excused) if path}
        left = classifier.speaking(explained, layout_match.has_labels)
        if not options.objects.stored:
            left = {path: verdict for path, verdict in left.items() if verdict.kind != BY_STEM}
        left |= {path: verdict for path, verdict in claimed.items() if path not in explained}
        for path in layout_match.unreadable.keys() - excused:
            left[path] = claimed[path] = FileVerdict(TABLE, layout_match.unreadable[path].why)
        yield Candidate(layout_match, left)
        if not (left or layout_match.ambiguities or are_all_wanted):
            return
        evidence = FileVerdict(TABLE, f"is part of {layout_match.description}")
        claimed |= {
            file: evidence for file, role in layout_match.claims.items() if role != PASSED_OVER
        }


def _account(
    listing: FolderListing, layout_match: LayoutMatch, usage: ImageUsage, losses: Losses
) -> ManifestNotes:
    """Counts every file of the listing by the role that it was given."""
    files = Counter(
        {PASSED_OVER: listing.passed_over + len(losses.hidden) - losses.replaced_images}
    )
    files["image"] = losses.replaced_images
    joined = dict.fromkeys(listing.options.tables.join, TABLE)
    for folder in listing.folders():
        for role, count in usage.roles_in(folder).items():
            files[role or "image"] += count
        files.update(
            layout_match.claims.get(path) or joined.get(path, PASSED_OVER)
            for path in folder.files()
        )
    return ManifestNotes(files=+files)
