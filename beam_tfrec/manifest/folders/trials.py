"""Tries the ways out of a refusal before they are suggested, and says what each would give.

One answer may raise the next question. So a way that meets another refusal is extended with the
ways out of that one, and a way that leads nowhere is dropped.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from beam_tfrec.errors import Advice, UsageError, quoted
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.parts import Manifest, ManifestNotes, Part
from beam_tfrec.model import Row
from beam_tfrec.options import Options, values
from beam_tfrec.options.command import with_flags
from beam_tfrec.storage import paths

Reader = Callable[[Manifest, Options], Iterator[Part | Manifest]]

# A refusal must come soon, so the ways out of a large folder are suggested untried.
_MOST_IMAGES = 50_000
_MOST_SECONDS = 20
_MOST_STEPS = 5
_MOST_BRANCHES = 3
_MOST_WAYS = 6


def tried(survey: Survey, suggested: Sequence[Advice], read: Reader) -> list[Advice]:
    """If none works, the fault lies elsewhere, and they are all given as they are."""
    if survey.root.images_below > _MOST_IMAGES:
        return list(suggested)
    deadline, working = time.monotonic() + _MOST_SECONDS, list[Advice]()
    seen: set[frozenset[str]] = set()
    for first in suggested:
        waiting, found = deque([(first, 1)]), list[Advice]()
        while waiting and len(found) < 2 and time.monotonic() < deadline:
            advice, steps = waiting.popleft()
            if (words := frozenset([*advice.words, *advice.manifests])) in seen:
                continue
            seen.add(words)
            try:
                outcome = _described(_rows(survey, advice, read))
                found.append(advice._replace(purpose=advice.purpose + outcome))
            except UsageError as error:
                further = error.advice[:_MOST_BRANCHES] if steps < _MOST_STEPS else ()
                waiting += ((advice.followed_by(it), steps + 1) for it in further)
        working += found or [first] * bool(waiting)
    if len(working) > _MOST_WAYS:
        del working[_MOST_WAYS - 1 : -1]
    return working or list(suggested)


def _rows(survey: Survey, advice: Advice, read: Reader) -> Iterator[Row]:
    """Raises UsageError where the build would be refused for what its input says."""
    options, whole = with_flags(survey.options, advice.words), survey.manifest
    named = (it.partition("=") for it in advice.manifests)
    manifests = [whole._replace(path=path, split=values.split_name(it)) for it, _, path in named]
    allowed = options.guards.max_rejects.of(survey.root.images_below)
    notes = ManifestNotes()
    for manifest in manifests or [whole]:
        parts = (it for it in read(manifest, options) if not isinstance(it, Manifest))
        for batch in (batch for part in parts for batch in part.parse(options)):
            notes.merge(batch.notes)
            allowed -= sum(_is_lost(survey, row) for row in batch.rows)
            yield from batch.rows
    notes.check_columns()
    if allowed < 0:
        raise UsageError("Too many rows would be rejected.")


def _is_lost(survey: Survey, row: Row) -> bool:
    path = row.path or ""
    is_a_file = bool(row.inputs.images) and row.inputs.images[0].source == "file"
    is_here = is_a_file and path.startswith(survey.root.file("")) and not paths.is_url(path)
    return bool(row.rejection) or (is_here and not survey.index.at(path))


def _described(rows: Iterable[Row]) -> str:
    """So that a way which loses the labels, or invents some, is seen to."""
    splits, labels, has = dict[str, str](), dict[str, None](), dict[str, None]()
    for row in rows:
        splits[row.record_key] = row.split or "train"
        listed = row.label if isinstance(row.label, list) else [row.label]
        labels |= dict.fromkeys(str(it) for it in listed if it is not None)
        has |= {"masks": None} if row.inputs.mask else {}
        has |= {"boxes": None} if row.inputs.annotations else {}
    if not splits:
        return ""
    sizes = ", ".join(f"{count:,} in {it}" for it, count in Counter(splits.values()).most_common(4))
    shown = ", ".join(map(quoted, sorted(labels)[:3])) + ", ..." * (len(labels) > 3)
    parts = [*has, *([f"labels {shown}"] if labels else [])]
    return f" ({sizes}; {'; '.join(parts) or 'no labels'})"
