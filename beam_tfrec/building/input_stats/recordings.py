"""Notices when --splits would separate the frames of one recording, which are near copies."""

import itertools
import re
from collections import defaultdict

from beam_tfrec.model import Finding, Row
from beam_tfrec.model.problems import FINDING_EXAMPLES
from beam_tfrec.model.splits import split_in
from beam_tfrec.options import Options

_ROWS_LOOKED_AT = 2_000
_FEWEST_FRAMES = 3
_FEWEST_WITH_NO_WORD = 5
# Roboflow adds the old extension and a hash to each name.
_NUMBERED = re.compile(r"(.*\D|)(\d{1,18})(?:_[a-z]{3,4}\.rf\.\w+)?\.\w+", re.DOTALL)
# In video_17.jpg the number is the video's own, so something must follow that word.
_OF_A_RECORDING = re.compile(
    r"(?<![a-z])(?:frames?(?![a-z])|(?:mp4|avi|mov|mkv|webm)(?![a-z])"
    r"|(?:vid|video|clip|seq|sequence|recording)[-_ ]?(?:\d+|[a-z])[\W_])",
    re.IGNORECASE,
)
_OF_PHOTOS = re.compile(r"(?i)(?:img|dsc\w?|pxl)_?$|(?<![a-z])(?:part|batch|shard|chunk)[\W_]?\d")
_MESSAGE = (
    "--splits assigns each image separately, and so separates what look like numbered frames of "
    "one recording. A model would be tested on near copies of its training images. Keep each "
    "recording in one split with --split-by. Give it the word folder, a column, or a part of the "
    "file name, as in --layout '**/{video}_*' --split-by video."
)


def parted_recordings(rows: list[Row], options: Options) -> list[Finding]:
    """Returns a finding if the names of a batch's first rows look like a recording's frames."""
    assignable = [name for name, share in options.order.splits if share]
    if len(assignable) < 2 or options.order.split_by or options.cuts.clip_frames:
        return []
    series: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in itertools.islice(rows, _ROWS_LOOKED_AT):
        is_assigned_alone = not (row.split or row.split_by or row.inputs.is_set)
        if is_assigned_alone and (numbered := _NUMBERED.fullmatch(row.key)):
            series[numbered[1]][int(numbered[2])] = row
    found = [
        start
        for start, frames in series.items()
        if len(frames) >= _FEWEST_FRAMES
        and _OF_A_RECORDING.search(_without_its_class(start, frames))
    ]
    found = found or _numbered_alike(series)
    if not found:
        return []
    examples = sorted(series[start][min(series[start])].key for start in found)
    count = sum(len(series[start]) for start in found)
    return [Finding("suspect_splits", _MESSAGE, count, examples[:FINDING_EXAMPLES])]


def _without_its_class(start: str, frames: dict[int, Row]) -> str:
    """Removes a class's folder from a name: picture_frame/1.jpg shows a frame, and is none."""
    label = next(iter(frames.values())).label
    is_a_word = isinstance(label, str) and not re.search(r"\d", label)
    return start.replace(f"{label}/", "") if is_a_word else start


def _numbered_alike(series: dict[str, dict[int, Row]]) -> list[str]:
    """Returns the series that count up from the same number, and are no classes or splits."""
    by_first: dict[int, list[str]] = defaultdict(list)
    for start, frames in series.items():
        numbers = sorted(frames)
        steps = {later - earlier for earlier, later in itertools.pairwise(numbers)}
        if len(numbers) < _FEWEST_WITH_NO_WORD or len(steps) > 1:
            continue
        is_padded = frames[numbers[0]].key.startswith(f"{start}0")
        is_otherwise = _OF_PHOTOS.search(start) or split_in(start.rstrip("/").rpartition("/")[2])
        if is_padded and not is_otherwise and not _is_a_class(start, list(frames.values())):
            by_first[numbers[0]].append(start)
    return [start for starts in by_first.values() if len(starts) > 1 for start in starts]


def _is_a_class(start: str, rows: list[Row]) -> bool:
    labels = {repr(row.label) for row in rows}
    if len(labels) == 1 and rows[0].label is not None:
        return True
    return any(name.lower() in start.lower() for row in rows for name in row.inputs.classes())
