"""YOLO's data.yaml. It is only read: its `download` entry is a program, and is never run."""

from typing import NamedTuple

from beam_tfrec.errors import quoted
from beam_tfrec.limits import MAX_CLASSES
from beam_tfrec.manifest.cells import as_whole, normal
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.model.splits import is_split_word
from beam_tfrec.options.objects import KeypointShape, keypoint_shape

_READ = {"path", "names", "nc", "kpt_shape", "channels"}
_BLANKS = ("", "~", "null", "None")
_LONGEST = 4 << 20


class Description(NamedTuple):
    """What a data.yaml says: where each split's images are, and the classes."""

    path: str
    sources: dict[str, list[str]]
    """For each split, its folders and lists of images."""
    names: list[str] | str
    """The names of the classes, or the path of the file that lists them."""
    shape: KeypointShape
    channels: int
    unread: set[str]


def describe(file: Manifest, text: str) -> Description:
    entries = _load(file, text)
    sources = {
        split.lower(): listed
        for split, value in entries.items()
        if is_split_word(split.lower()) and (listed := _texts(file, split, value))
    }
    if not sources:
        raise file.error(None, 'YOLO needs "train" or "val", naming a folder of images.')
    try:
        spelled = _texts(file, "kpt_shape", entries.get("kpt_shape", ""))
        shape = keypoint_shape(spelled or "none")
    except ValueError as error:
        raise file.error(None, f"kpt_shape: {error}.") from None
    path = "".join(_texts(file, "path", entries.get("path", ""))[:1])
    unread = {name for name in entries if name not in _READ and not is_split_word(name.lower())}
    channels = as_whole("".join(_texts(file, "channels", entries.get("channels", "")))) or 3
    return Description(path, sources, _names(file, entries), shape, channels, unread)


def _load(file: Manifest, text: str) -> dict[str, object]:
    import yaml

    if len(text) > _LONGEST:
        raise file.error(None, f"the YAML is longer than the limit of {_LONGEST:,} characters.")
    try:
        # This loader makes only text, lists and dicts, so a class "no" does not turn into False.
        entries = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", "unreadable")
        raise file.error(mark and mark.line + 1, f"this is not valid YAML: {why}.") from None
    return entries if isinstance(entries, dict) else {}


def _texts(file: Manifest, name: str, value: object) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in listed):
        raise file.error(None, f"{quoted(name)} should be a string, or a list of strings.")
    return [str(item) for item in listed if item not in _BLANKS]


def _names(file: Manifest, entries: dict[str, object]) -> list[str] | str:
    names, stated = entries.get("names"), "".join(_texts(file, "nc", entries.get("nc", "")))
    count = as_whole(stated)
    if stated and not 0 < (count or 0) <= MAX_CLASSES:
        raise file.error(None, f"nc should be the number of classes, not {quoted(stated)}.")
    if not names:
        if not count:
            raise file.error(None, 'YOLO needs "names" or "nc".')
        return [str(number) for number in range(count)]
    if isinstance(names, str):
        return names
    if isinstance(names, dict):
        by_id = {as_whole(number): name for number, name in names.items()}
        if by_id.keys() != set(range(len(names))):
            raise file.error(None, f"the ids of names should run from 0 to {len(names) - 1}.")
        names = [by_id[number] for number in range(len(names))]
    if not isinstance(names, list) or not all(
        isinstance(name, str) and name.strip() for name in names
    ):
        raise file.error(None, "names should give each class one name.")
    if count not in (None, len(names)):
        raise file.error(
            None, f"nc is {count}, but there are {len(names)} names. Correct nc or names."
        )
    return [normal(name.strip()) for name in names]
