"""Why a folder is refused, and every way out that is worth a trial."""

from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.advice.globs import globs_for
from beam_tfrec.manifest.folders.advice.losses import Losses
from beam_tfrec.manifest.folders.companions.masks import masks_of
from beam_tfrec.manifest.folders.companions.pair_advice import for_unread_files
from beam_tfrec.manifest.folders.evidence import AS_DATA, BY_CONTENT, FileVerdict
from beam_tfrec.manifest.folders.join_advice import for_unread_tables
from beam_tfrec.manifest.folders.label_maps import with_ids_of_a_map
from beam_tfrec.manifest.folders.layout_match import (
    IMAGE,
    PASSED_OVER,
    TABLE,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.folders.listing.tree import Folder
from beam_tfrec.manifest.folders.project import Project, project_of
from beam_tfrec.model.splits import split_of_folder, words_in
from beam_tfrec.storage import paths

_MOST_REASONS = 4
_MOST_ANSWERS = 6
_MOST_SUBFOLDERS = 3


class Candidate(NamedTuple):
    """A layout match, and the files that it leaves unexplained."""

    layout_match: LayoutMatch
    left: dict[str, FileVerdict]
    """The files that speak of the images, and that the match does not read."""


class Way(NamedTuple):
    """One way out of a refusal: advice to try, and what is known of it before the trial."""

    advice: Advice
    decides_labels: bool = False
    """The way answers a question about labels, so it throws them away if it ends with none."""
    has_no_labels: bool = False
    """The way is known to throw the labels away, without a trial."""
    is_plain: bool = False
    """The way only leaves out obstacles, which its result says better than its purpose does."""

    def followed_by(self, other: "Way") -> "Way":
        ours = self.advice._replace(ignores=()) if other.advice.manifests else self.advice
        advice = ours.followed_by(other.advice)
        if other.is_plain:
            advice = advice._replace(purpose=self.advice.purpose)
        elif self.is_plain or (other.advice.manifests and not self.advice.flags):
            advice = advice._replace(purpose=other.advice.purpose)
        decides_labels = self.decides_labels or other.decides_labels
        return Way(advice, decides_labels, other.has_no_labels, self.is_plain and other.is_plain)


class Unexplained(UsageError):
    """The refusal of a folder. Its message is not written until its ways out have been tried."""

    def __init__(self, listing: FolderListing, best: Candidate, usage: ImageUsage) -> None:
        super().__init__(listing.root.path)
        self.listing, self.best, self.usage = listing, best, usage
        self.reasons: list[str] = []
        self.ways: list[Way] = []
        self.speaking: set[str] = set()
        """The files that may hold labels, by any layout match."""


def unexplained(listing: FolderListing, candidates: list[Candidate]) -> Unexplained:
    """The refusal for these candidates, of which the best comes first.

    Each candidate is run, so that its way out covers its losses too.
    """
    project = project_of(listing)
    usages = [_usage_of(listing, candidate.layout_match) for candidate in candidates]
    refused = Unexplained(listing, candidates[0], usages[0])
    refused.reasons = _reasons(listing, candidates[0], usages[0])
    refused.speaking = _speaking(project, candidates)
    if _is_in_the_way(project, candidates[0]):
        refused.reasons = list(dict.fromkeys([project.why(), *refused.reasons]))
        refused.ways = _ways_of_a_project(listing, project, refused.speaking)
        return refused
    answers = [way for candidate in candidates for way in _answers(listing, candidate)]
    refused.ways = answers[:_MOST_ANSWERS]
    for candidate, usage in zip(candidates, usages, strict=True):
        refused.ways += _ways_of_a_match(listing, candidate, usage)
    if project.is_worked_in or any(
        ambiguity.is_of_folders for ambiguity in candidates[0].layout_match.ambiguities
    ):
        refused.ways += (_reading_only(listing, folder) for folder in _subfolders(listing, project))
    results = [path for path in candidates[0].left if _is_a_result(project, path)]
    results += [path for path in candidates[0].layout_match.claims if _is_a_result(project, path)]
    if results:
        ignores = list(map(listing.glob_for, results))
        refused.ways.insert(0, Way(Advice("To ignore the project's results", ignores=ignores)))
    return refused


def _usage_of(listing: FolderListing, layout_match: LayoutMatch) -> ImageUsage:
    usage = ImageUsage(listing)
    try:
        for _ in with_ids_of_a_map(listing, layout_match.chunks(usage), usage):
            pass
    except UsageError as error:
        usage.ambiguities.append(Ambiguity(str(error), error.advice))
        # The role of the images that the match did not reach is not known.
        usage.take_the_rest(IMAGE)
    return usage


def _reasons(listing: FolderListing, best: Candidate, usage: ImageUsage) -> list[str]:
    ambiguities = best.layout_match.ambiguities + usage.ambiguities
    reasons = [*_why_left(listing, best.left), *(ambiguity.why for ambiguity in ambiguities[:1])]
    return reasons if usage.ambiguities else [*reasons, *Losses(listing, usage).reasons()]


def _why_left(listing: FolderListing, left: dict[str, FileVerdict]) -> Iterator[str]:
    """Yields why files are left unread. One file of each kind stands for the others."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for path, evidence in sorted(left.items()):
        is_a_question = evidence.kind == TABLE and "is part of" not in evidence.why
        kind = evidence.why if is_a_question else evidence.kind
        kinds.setdefault((path.rpartition(".")[2], kind), []).append(path)
    for first, *others in list(kinds.values())[:_MOST_REASONS]:
        more = f" The same applies to {len(others):,} more." if others else ""
        yield (
            f"{listing.relative(first)} would be ignored, but it "
            f"{left[first].why.rstrip('.')}.{more}"
        )


def _speaking(project: Project, candidates: list[Candidate]) -> set[str]:
    found: set[str] = set()
    for layout_match, left in candidates:
        found.update(path for path, why in left.items() if not _is_a_result(project, path, why))
        found.update(path for path, role in layout_match.claims.items() if role != PASSED_OVER)
    return {path for path in found if not (project.owns(path) or _is_a_result(project, path))}


def _is_a_result(project: Project, path: str, evidence: FileVerdict | None = None) -> bool:
    """Whether a file is a project's result, such as predictions.csv or a table of losses."""
    name = paths.name(path)
    if not project.is_worked_in or paths.parent(path) != project.top.path:
        return False
    is_only_data = evidence is not None and evidence.kind == AS_DATA
    is_named_so = any(map(names.is_of_a_project, words_in(name)))
    return (is_only_data or is_named_so) and not names.mentions_annotations(name)


def _is_in_the_way(project: Project, best: Candidate) -> bool:
    if project.pictures or any(folder.images_below for folder in project.folders):
        return True
    return any(map(project.owns, [*best.left, *best.layout_match.claims]))


def _ways_of_a_project(listing: FolderListing, project: Project, speaking: set[str]) -> list[Way]:
    """The ways to read a project's dataset without its own files.

    A subfolder comes first if it has all that speaks of the images, since its keys are plainer.
    """
    pictures = list(map(listing.glob_for, project.pictures))
    with_pictures = [folder for folder in project.folders if folder.images_below]
    ignoring = []
    for folders in (project.folders, with_pictures):
        own = [listing.glob_for(folder.path) for folder in folders if _is_in_use(folder)]
        advice = Advice("To ignore the project's own files", ignores=[*own, *pictures])
        ignoring.append(Way(advice))
    whole, partial = list[Way](), list[Way]()
    for folder in _subfolders(listing, project):
        has_all = all(path.startswith(folder.file("")) for path in speaking)
        has_all = has_all and folder.images_below >= _images_of_the_dataset(project)
        (whole if has_all else partial).append(_reading_only(listing, folder))
    return [*whole, *ignoring, *partial]


def _images_of_the_dataset(project: Project) -> int:
    own = sum(folder.images_below for folder in project.folders) + len(project.pictures)
    return project.top.images_below - own


def _is_in_use(folder: Folder) -> bool:
    """Whether a folder has more than programs and prose, and so must be named to be ignored."""
    files = (path for inner in folder.walk() for path in inner.files())
    return bool(folder.images_below) or not all(
        names.is_document(paths.name(path)) for path in files
    )


def _subfolders(listing: FolderListing, project: Project) -> list[Folder]:
    """The subfolders that may be a whole dataset, unlike a split or one class of several."""
    free = [
        folder
        for folder in project.top.folders
        if folder not in project.folders and _is_in_use(folder)
    ]
    holders = [folder for folder in free if folder.images_below] or free
    if len(holders) > 1:
        holders = [folder for folder in holders if folder.folders or folder.others]
    holders = [folder for folder in holders if not (folder.split or split_of_folder(folder.name))]
    crossing = _between_folders(listing, project)
    holders = [folder for folder in holders if folder.name not in crossing]
    holders.sort(key=lambda folder: -folder.images_below)
    return holders[:_MOST_SUBFOLDERS]


def _reading_only(listing: FolderListing, folder: Folder) -> Way:
    split = listing.manifest.split
    argument = f"{split}={folder.path}" if split else folder.path
    return Way(Advice(f"To read only {listing.relative(folder.path)}/", manifests=[argument]))


def _between_folders(listing: FolderListing, project: Project) -> set[str]:
    """The project's top folders that hold only one side of a pair, such as masks without photos."""
    found: set[str] = set()
    for relation in masks_of(listing).relations:
        homes = {
            paths.relative(path, project.top.path).partition("/")[0] for path in relation.example
        }
        if len(homes) > 1 and not any(map(project.owns, relation.example)):
            found |= homes
    return found


def _answers(listing: FolderListing, candidate: Candidate) -> Iterator[Way]:
    """Yields ways that answer the questions of the files that a candidate could not read."""
    layout_match, left = candidate
    asked: list[Ambiguity] = []
    for ambiguity in layout_match.unreadable.values():
        if any(ambiguity.advice == other.advice for other in asked):
            continue
        asked.append(ambiguity)
        # An answer for train.csv is one for its sibling valid.csv too.
        alike = [
            path
            for path, other in layout_match.unreadable.items()
            if other.advice == ambiguity.advice
        ]
        unasked = left.keys() - {
            path for path, other in layout_match.unreadable.items() if other.advice
        }
        others = globs_for(listing, unasked, [*alike, *layout_match.claims])
        for advice in ambiguity.advice:
            yield _answer(advice.together_with(Advice("", ignores=others)), ambiguity)
    for advice in (*for_unread_files(listing, left), *for_unread_tables(listing, left)):
        yield Way(advice)
    if not listing.options.tables.join:
        return
    for path, evidence in left.items():
        if evidence.kind == BY_CONTENT:
            yield Way(
                Advice(f"To join the --join table to {listing.relative(path)}", manifests=[path])
            )


def _answer(advice: Advice, ambiguity: Ambiguity) -> Way:
    gives_up = "none" in advice.flags and "--split-column" not in advice.flags
    return Way(advice, ambiguity.is_of_labels, has_no_labels=ambiguity.is_of_labels and gives_up)


def _ways_of_a_match(
    listing: FolderListing, candidate: Candidate, usage: ImageUsage
) -> Iterator[Way]:
    layout_match, left = candidate
    settling = Advice("") if usage.ambiguities else Losses(listing, usage).advice()
    settling = settling.together_with(
        Advice("", ignores=globs_for(listing, left, layout_match.claims))
    )
    if ambiguities := layout_match.ambiguities + usage.ambiguities:
        for advice in ambiguities[0].advice:
            if left and "--image-columns" in advice.flags:
                # A table that could not be read may list the pairs, or give them labels.
                yield _answer(advice, ambiguities[0])
            yield _answer(
                advice if advice.manifests else advice.together_with(settling), ambiguities[0]
            )
    elif not layout_match.is_empty and (listing.root.images_below or layout_match.claims):
        advice = settling._replace(purpose=f"To read the folder as {layout_match.description}")
        yield Way(advice, has_no_labels=bool(left) and not layout_match.has_labels, is_plain=True)
