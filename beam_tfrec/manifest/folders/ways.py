"""Why a folder is refused, and every way out that is worth a trial."""

from collections.abc import Iterator
from typing import NamedTuple

from beam_tfrec.errors import Advice, UsageError
from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.evidence import AS_DATA, BY_CONTENT, Evidence
from beam_tfrec.manifest.folders.globs import globs_for
from beam_tfrec.manifest.folders.join_advice import for_unread_tables
from beam_tfrec.manifest.folders.label_maps import with_ids_of_a_map
from beam_tfrec.manifest.folders.losses import Losses
from beam_tfrec.manifest.folders.masks import masks_of
from beam_tfrec.manifest.folders.pair_advice import for_unread_files
from beam_tfrec.manifest.folders.project import Project, project_of
from beam_tfrec.manifest.folders.reading import IMAGE, PASSED_OVER, TABLE, Doubt, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import Folder
from beam_tfrec.model.splits import split_of_folder, words_in
from beam_tfrec.storage import paths

_MOST_REASONS = 4
_MOST_ANSWERS = 6
_MOST_SUBFOLDERS = 3


class Candidate(NamedTuple):
    reading: Reading
    left: dict[str, Evidence]
    """The files that speak of the images, and that it does not read."""


class Way(NamedTuple):
    advice: Advice
    settles_labels: bool = False
    """It answers a question about labels, so it throws them away if it ends with none."""
    has_no_labels: bool = False
    """That it throws them away is known without a trial."""
    is_plain: bool = False
    """It only leaves out what is in the way, which its result says better than its purpose."""

    def followed_by(self, other: "Way") -> "Way":
        ours = self.advice._replace(ignores=()) if other.advice.manifests else self.advice
        advice = ours.followed_by(other.advice)
        if other.is_plain:
            advice = advice._replace(purpose=self.advice.purpose)
        elif self.is_plain or (other.advice.manifests and not self.advice.flags):
            advice = advice._replace(purpose=other.advice.purpose)
        settles_labels = self.settles_labels or other.settles_labels
        return Way(advice, settles_labels, other.has_no_labels, self.is_plain and other.is_plain)


class Unexplained(UsageError):
    """Its message is not written until its ways out have been tried."""

    def __init__(self, survey: Survey, best: Candidate, ledger: Ledger) -> None:
        super().__init__(survey.root.path)
        self.survey, self.best, self.ledger = survey, best, ledger
        self.reasons: list[str] = []
        self.ways: list[Way] = []
        self.speaking: set[str] = set()
        """The files that may hold labels, by any reading."""


def unexplained(survey: Survey, candidates: list[Candidate]) -> Unexplained:
    """The best candidate comes first. Each is run, so that its way covers its losses too."""
    project = project_of(survey)
    ledgers = [_ledger_of(survey, candidate.reading) for candidate in candidates]
    refused = Unexplained(survey, candidates[0], ledgers[0])
    refused.reasons = _reasons(survey, candidates[0], ledgers[0])
    refused.speaking = _speaking(project, candidates)
    if _is_in_the_way(project, candidates[0]):
        refused.reasons = list(dict.fromkeys([project.why(), *refused.reasons]))
        refused.ways = _ways_of_a_project(survey, project, refused.speaking)
        return refused
    answers = [way for candidate in candidates for way in _answers(survey, candidate)]
    refused.ways = answers[:_MOST_ANSWERS]
    for candidate, ledger in zip(candidates, ledgers, strict=True):
        refused.ways += _ways_of_a_reading(survey, candidate, ledger)
    if project.is_worked_in or any(doubt.is_of_folders for doubt in candidates[0].reading.doubts):
        refused.ways += (_reading_only(survey, folder) for folder in _subfolders(survey, project))
    results = [path for path in candidates[0].left if _is_a_result(project, path)]
    results += [path for path in candidates[0].reading.claims if _is_a_result(project, path)]
    if results:
        ignores = list(map(survey.glob_for, results))
        refused.ways.insert(0, Way(Advice("To leave the project's results out", ignores=ignores)))
    return refused


def _ledger_of(survey: Survey, reading: Reading) -> Ledger:
    ledger = Ledger(survey)
    try:
        for _ in with_ids_of_a_map(survey, reading.parts(ledger), ledger):
            pass
    except UsageError as error:
        ledger.doubts.append(Doubt(str(error), error.advice))
        # What it would have made of the images that it did not reach is not known.
        ledger.take_the_rest(IMAGE)
    return ledger


def _reasons(survey: Survey, best: Candidate, ledger: Ledger) -> list[str]:
    doubts = best.reading.doubts + ledger.doubts
    reasons = [*_why_left(survey, best.left), *(doubt.why for doubt in doubts[:1])]
    return reasons if ledger.doubts else [*reasons, *Losses(survey, ledger).reasons()]


def _why_left(survey: Survey, left: dict[str, Evidence]) -> Iterator[str]:
    """One file of each kind stands for the others."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for path, evidence in sorted(left.items()):
        is_a_question = evidence.kind == TABLE and "is part of" not in evidence.why
        kind = evidence.why if is_a_question else evidence.kind
        kinds.setdefault((path.rpartition(".")[2], kind), []).append(path)
    for first, *others in list(kinds.values())[:_MOST_REASONS]:
        more = f" So it is with {len(others):,} more." if others else ""
        yield f"{survey.relative(first)} is not read, and {left[first].why.rstrip('.')}.{more}"


def _speaking(project: Project, candidates: list[Candidate]) -> set[str]:
    found: set[str] = set()
    for reading, left in candidates:
        found.update(path for path, why in left.items() if not _is_a_result(project, path, why))
        found.update(path for path, role in reading.claims.items() if role != PASSED_OVER)
    return {path for path in found if not (project.owns(path) or _is_a_result(project, path))}


def _is_a_result(project: Project, path: str, evidence: Evidence | None = None) -> bool:
    """Such as predictions.csv, or a table of losses, which says nothing of any one image."""
    name = paths.name(path)
    if not project.is_worked_in or paths.parent(path) != project.top.path:
        return False
    is_only_data = evidence is not None and evidence.kind == AS_DATA
    is_named_so = any(map(names.is_of_a_project, words_in(name)))
    return (is_only_data or is_named_so) and not names.mentions_annotations(name)


def _is_in_the_way(project: Project, best: Candidate) -> bool:
    if project.pictures or any(folder.images_below for folder in project.folders):
        return True
    return any(map(project.owns, [*best.left, *best.reading.claims]))


def _ways_of_a_project(survey: Survey, project: Project, speaking: set[str]) -> list[Way]:
    """A subfolder comes first if it has all that speaks of the images: its keys are the plainer."""
    pictures = list(map(survey.glob_for, project.pictures))
    with_pictures = [folder for folder in project.folders if folder.images_below]
    ignoring = []
    for folders in (project.folders, with_pictures):
        own = [survey.glob_for(folder.path) for folder in folders if _is_in_use(folder)]
        advice = Advice("To leave the project's own files out", ignores=[*own, *pictures])
        ignoring.append(Way(advice))
    whole, partial = list[Way](), list[Way]()
    for folder in _subfolders(survey, project):
        has_all = all(path.startswith(folder.file("")) for path in speaking)
        has_all = has_all and folder.images_below >= _images_of_the_dataset(project)
        (whole if has_all else partial).append(_reading_only(survey, folder))
    return [*whole, *ignoring, *partial]


def _images_of_the_dataset(project: Project) -> int:
    own = sum(folder.images_below for folder in project.folders) + len(project.pictures)
    return project.top.images_below - own


def _is_in_use(folder: Folder) -> bool:
    """One that has only programs and prose need not be named."""
    files = (path for inner in folder.walk() for path in inner.files())
    return bool(folder.images_below) or not all(names.is_document(paths.name(it)) for it in files)


def _subfolders(survey: Survey, project: Project) -> list[Folder]:
    """Those that may be a whole dataset, which a split or one of several classes is not."""
    free = [it for it in project.top.folders if it not in project.folders and _is_in_use(it)]
    holders = [folder for folder in free if folder.images_below] or free
    if len(holders) > 1:
        holders = [folder for folder in holders if folder.folders or folder.others]
    holders = [folder for folder in holders if not (folder.split or split_of_folder(folder.name))]
    crossing = _between_folders(survey, project)
    holders = [folder for folder in holders if folder.name not in crossing]
    holders.sort(key=lambda folder: -folder.images_below)
    return holders[:_MOST_SUBFOLDERS]


def _reading_only(survey: Survey, folder: Folder) -> Way:
    split = survey.manifest.split
    argument = f"{split}={folder.path}" if split else folder.path
    return Way(Advice(f"To read only {survey.relative(folder.path)}/", manifests=[argument]))


def _between_folders(survey: Survey, project: Project) -> set[str]:
    """The folders at its top that hold only one side of a pair, such as masks without photos."""
    found: set[str] = set()
    for relation in masks_of(survey).relations:
        homes = {
            paths.relative(path, project.top.path).partition("/")[0] for path in relation.example
        }
        if len(homes) > 1 and not any(map(project.owns, relation.example)):
            found |= homes
    return found


def _answers(survey: Survey, candidate: Candidate) -> Iterator[Way]:
    """To the questions of the files that it could not read."""
    reading, left = candidate
    asked: list[Doubt] = []
    for doubt in reading.unreadable.values():
        if any(doubt.advice == other.advice for other in asked):
            continue
        asked.append(doubt)
        # An answer for train.csv is one for its sibling valid.csv too.
        alike = [path for path, it in reading.unreadable.items() if it.advice == doubt.advice]
        unasked = left.keys() - {path for path, it in reading.unreadable.items() if it.advice}
        others = globs_for(survey, unasked, [*alike, *reading.claims])
        for advice in doubt.advice:
            yield _answer(advice.together_with(Advice("", ignores=others)), doubt)
    for advice in (*for_unread_files(survey, left), *for_unread_tables(survey, left)):
        yield Way(advice)
    for path, evidence in left.items() if survey.options.tables.join else ():
        if evidence.kind == BY_CONTENT:
            yield Way(Advice(f"To join it to {survey.relative(path)}", manifests=[path]))


def _answer(advice: Advice, doubt: Doubt) -> Way:
    gives_up = "none" in advice.flags and "--split-column" not in advice.flags
    return Way(advice, doubt.is_of_labels, has_no_labels=doubt.is_of_labels and gives_up)


def _ways_of_a_reading(survey: Survey, candidate: Candidate, ledger: Ledger) -> Iterator[Way]:
    reading, left = candidate
    settling = Advice("") if ledger.doubts else Losses(survey, ledger).advice()
    settling = settling.together_with(Advice("", ignores=globs_for(survey, left, reading.claims)))
    if doubts := reading.doubts + ledger.doubts:
        for advice in doubts[0].advice:
            if left and "--image-columns" in advice.flags:
                # A table that could not be read may list the pairs, or give them labels.
                yield _answer(advice, doubts[0])
            yield _answer(advice if advice.manifests else advice.together_with(settling), doubts[0])
    elif not reading.is_empty and (survey.root.images_below or reading.claims):
        advice = settling._replace(purpose=f"To read it as {reading.description}")
        yield Way(advice, has_no_labels=bool(left) and not reading.has_labels, is_plain=True)
