"""Tries the ways out of a refusal, and ranks them by what they keep.

One answer may raise the next question. So a way that meets another refusal is extended with the
ways out of that one, and a way that leads nowhere is dropped.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.chunks import Batch, Manifest, ManifestNotes
from beam_tfrec.manifest.folders.advice.trial_result import TrialResult, best_of
from beam_tfrec.manifest.folders.advice.ways import Unexplained, Way
from beam_tfrec.manifest.tables import joins
from beam_tfrec.model import Row
from beam_tfrec.options import Options
from beam_tfrec.options.command import with_flags
from beam_tfrec.storage import paths

Reader = Callable[[Manifest, Sequence[str], Options], Iterator[Batch | Manifest]]
"""Reads a folder, or the arguments in its place, as a build would. Shards are left unread."""

# A refusal must come soon, so the ways out of a large folder are suggested untried.
_MOST_IMAGES = 50_000
_MOST_SECONDS = 10
_MOST_STEPS = 6
_MOST_TRIALS_OF_A_WAY = 10
_MOST_COMMANDS = 3
_UNTRIED = "not tried, because a trial would take too long"


class Offer(NamedTuple):
    """One command that a refusal suggests, with its result."""

    advice: Advice
    result: str
    """What the command stores and loses, in words."""


class Offers(NamedTuple):
    """All that a refusal can suggest, once the ways out have been tried."""

    commands: list[Offer]
    """The commands that work, starting with the one that keeps the most."""
    without_labels: Offer | None = None
    """Where no command keeps any labels, the way to do without them."""
    obstacle: str = ""
    """Where no way works, what stopped the first."""


class _Tried(NamedTuple):
    way: Way
    outcome: TrialResult

    @property
    def throws_labels_away(self) -> bool:
        if self.outcome.unread and self.outcome.leaves_a_split_bare:
            return True
        return self.outcome.is_bare and (self.way.decides_labels or bool(self.outcome.unread))


class _OutOfTime(Exception):
    pass


def offers_for(refused: Unexplained, read: Reader) -> Offers:
    trials = _Trials(refused, read)
    for way in refused.ways:
        trials.follow(way)
    ranked = sorted(trials.tried.values(), key=lambda tried: tried.outcome.fullness, reverse=True)
    ranked = [tried for tried in ranked if not _wins_by_its_folders(tried.outcome, ranked)]
    if ranked and not ranked[0].outcome.is_bare:
        # Fewer images, and no labels either, are of use to nobody.
        most = len(ranked[0].outcome.splits)
        ranked = [
            trial
            for trial in ranked
            if not trial.outcome.is_bare or len(trial.outcome.splits) >= most
        ]
    ranked.sort(key=lambda tried: tried.throws_labels_away)
    best = best_of(tried.outcome for tried in ranked[:_MOST_COMMANDS])
    keeping, discarding = list[Offer](), list[Offer]()
    for tried in ranked:
        offer = Offer(tried.way.advice, tried.outcome.in_words(best))
        (discarding if tried.throws_labels_away else keeping).append(offer)
    for way in trials.untried:
        (discarding if way.has_no_labels else keeping).append(Offer(way.advice, _UNTRIED))
    if keeping:
        return Offers([*keeping, *discarding[:1]][:_MOST_COMMANDS])
    return Offers([], discarding[0]) if discarding else Offers([], obstacle=trials.obstacle)


def _wins_by_its_folders(outcome: TrialResult, rivals: list[_Tried]) -> bool:
    """Whether a result outranks a rival only by reading folders as classes.

    Any folders can be read so, and that must not outrank annotations of half the images.
    """
    if not (outcome.unread and outcome.has_only_folders):
        return False
    return any(
        len(rival.unread) < len(outcome.unread)
        and rival.annotated < outcome.annotated <= 2 * rival.annotated
        for _, rival in rivals
    )


class _Trials:
    def __init__(self, refused: Unexplained, read: Reader) -> None:
        self._listing, self._read = refused.listing, read
        self._speaking = set(refused.speaking)
        is_too_large = self._listing.root.images_below > _MOST_IMAGES
        self._deadline = 0 if is_too_large else time.monotonic() + _MOST_SECONDS
        self._seen: set[frozenset[str]] = set()
        self.tried: dict[int, _Tried] = {}
        """The ways that work, by a hash of what they store. Of two alike, the better is kept."""
        self.untried: list[Way] = []
        self.obstacle = ""

    def follow(self, first: Way) -> None:
        waiting, trials = [(first, 1)], 0
        while waiting and trials < _MOST_TRIALS_OF_A_WAY:
            way, steps = waiting.pop()
            if (words := frozenset([*_settings(way.advice), *way.advice.manifests])) in self._seen:
                continue
            self._seen.add(words)
            trials += 1
            try:
                self._keep(self._try(way))
            except _OutOfTime:
                self.untried.append(way)
            except UsageError as error:
                further = self._ways_out_of(error) if steps < _MOST_STEPS else []
                waiting += ((way.followed_by(other), steps + 1) for other in reversed(further))

    def _ways_out_of(self, error: UsageError) -> list[Way]:
        if isinstance(error, Unexplained):
            self._speaking |= error.speaking
            return error.ways
        self.obstacle = self.obstacle or str(error)
        return [Way(advice, decides_labels=True) for advice in error.advice]

    def _keep(self, new: _Tried) -> None:
        def merit(tried: _Tried) -> tuple[object, ...]:
            return tried.outcome.fullness, -len(tried.way.advice.words)

        old = self.tried.setdefault(new.outcome.content, new)
        if merit(new) > merit(old):
            self.tried[new.outcome.content] = new

    def _try(self, way: Way) -> _Tried:
        """Runs one way. Raises UsageError where the build would be refused for its input."""
        self._check_the_time()
        advice, outcome = way.advice, TrialResult()
        options = with_flags(self._listing.options, advice.words)
        found = self._read(self._listing.manifest, advice.manifests, options)
        firsts: dict[str, Row] = {}
        kinds: set[bool] = set()
        for row in self._rows(found, options, outcome):
            files = [ref.path for ref in row.inputs.files() if ref.source == "file"]
            outcome.files.update(files)
            if row.rejection or any(map(self._listing.lacks, files)):
                outcome.rejects += 1
                outcome.rejected.update(files)
            else:
                _refuse_a_disagreeing_repeat(firsts.setdefault(row.key, row), row, options)
                kinds.add(row.inputs.annotations is not None)
                outcome.add(row, keeps_columns="--keep-columns" in advice.flags)
        if not (outcome.splits or outcome.shards):
            raise UsageError("No image would be stored.")
        if len(kinds) > 1:
            raise UsageError(
                "Some rows have boxes, but other rows come from a format that has no boxes."
            )
        outcome.forget_a_lone_folder()
        used = sum(1 for path in outcome.files if self._listing.index.at(path))
        outcome.left_out = max(self._listing.root.images_below - used, 0)
        outcome.unread = self._unread(advice, options, outcome)
        if outcome.rejects > options.guards.max_rejects.of(len(firsts) + outcome.rejects):
            allowing = Advice("", ["--max-rejects", str(outcome.rejects)])
            way = way.followed_by(Way(allowing, is_plain=True))
        return _Tried(way, outcome)

    def _rows(
        self, found: Iterable[Batch | Manifest], options: Options, outcome: TrialResult
    ) -> Iterator[Row]:
        notes, unjoined = ManifestNotes(), Batch()
        for batch in found:
            self._check_the_time()
            if isinstance(batch, Manifest):
                outcome.shards[batch.split or "train"] += 1
                outcome.note(batch.path, batch.split)
                continue
            notes.merge(batch.notes)
            unjoined.unjoined += batch.unjoined
            yield from batch.rows
        notes.check_columns()
        outcome.note(notes.categories, notes.class_lists, options.labels.classes)
        if unjoined.unjoined:
            yield from joins.joined_in_memory(unjoined.unjoined, notes.joins, options).rows

    def _unread(self, advice: Advice, options: Options, outcome: TrialResult) -> list[str]:
        listing = self._listing
        given = [parse_argument(text).pattern for text in advice.manifests]
        tops = [path for path in given if listing.folder_at(path)] or [listing.root.path]

        def is_read(path: str) -> bool:
            homes = [top for top in tops if path.startswith(f"{top.rstrip('/')}/")]
            return any(not listing.would_ignore(path, top, options) for top in homes)

        files = [path for path in sorted(self._speaking) if not is_read(path)]
        columns = set(options.tables.ignore_columns) - set(listing.options.tables.ignore_columns)
        named = [
            f"the column {name}" if name.isdecimal() else quoted(name) for name in sorted(columns)
        ]
        if options.objects.box_columns == ("none",) != listing.options.objects.box_columns:
            named.append("the columns of numbers")
        return [*(paths.relative(path, listing.root.path) for path in files), *named]

    def _check_the_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTime


def _settings(advice: Advice) -> Iterator[str]:
    """Each flag with its value, in no order."""
    flag = ""
    for word in advice.words:
        flag = word if word.startswith("--") else flag
        yield f"{flag} {word}"


def _refuse_a_disagreeing_repeat(first: Row, row: Row, options: Options) -> None:
    """Raises if two rows of one key disagree. The build would notice only after sorting."""
    if first is row or "duplicates" in options.given or row.inputs.part:
        return
    if (first.split, first.label, first.meta) != (row.split, row.label, row.meta):
        error = UsageError(f"{first.place} and {row.place} disagree about {row.key}.")
        if first.split == row.split:
            error.advice = [
                Advice("To store all the labels of an image", ["--duplicates", "merge"])
            ]
        raise error
