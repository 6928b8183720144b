"""Files that give each class an id: TensorFlow's label_map.pbtxt, and JSON's mappings."""

import json
import re

from beam_tfrec.manifest.cells import as_whole, normal

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_TOKEN = re.compile(rf"#[^\n]*|{_QUOTED}|[{{}}]|[\w.+-]+")
_START = re.compile(r"(?:\s|#[^\n]*+)*+item\s*:?\s*\{")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


def is_pbtxt(text: str) -> bool:
    return _START.match(text) is not None


def from_pbtxt(text: str) -> dict[int, str]:
    """The name of each id in a label_map.pbtxt. Raises ValueError.

    As in TensorFlow's detectors, `display_name` wins over `name`.
    """
    items: list[dict[str, str]] = []
    depth, field = 0, None
    for token in _TOKEN.findall(text):
        if token in ("{", "}"):
            depth, field = depth + (1 if token == "{" else -1), None
            if token == "{" and depth == 1:
                items.append({})
        elif token.startswith("#") or depth != 1 or not items:
            continue
        elif field is None:
            field = token
        else:
            items[-1][field], field = _unquoted(token), None
    if depth:
        raise ValueError("its braces do not match")
    classes: dict[int, str] = {}
    for item in items:
        number, name = as_whole(item.get("id", "")), item.get("display_name") or item.get("name")
        if number is None or number < 0 or not name:
            raise ValueError("each item needs an id and a name")
        if classes.setdefault(number, normal(name)) != normal(name):
            raise ValueError(f"two items have the id {number}")
    return dict(sorted(classes.items()))


def _unquoted(token: str) -> str:
    """The text of a quoted token. Protobuf writes each byte outside ASCII as three octal digits."""
    if token[0] not in "\"'":
        return token

    def plain(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]

    return _ESCAPE.sub(plain, token[1:-1].encode(errors="replace")).decode(errors="replace")


def from_json(text: str) -> dict[int, str]:
    """The name of each id in {"0": "cat"} or {"cat": 0}. Empty for any other text."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    if not isinstance(content, dict):
        return {}
    classes: dict[int, str] = {}
    for key, value in content.items():
        number, name = (value, key) if type(value) is int else (as_whole(key), value)
        if number is None or not isinstance(name, str) or number in classes:
            return {}
        classes[number] = normal(name)
    # Counts of each class's images look the same, but do not run from 0 or 1.
    runs_on = classes and min(classes) in (0, 1) and max(classes) - min(classes) < len(classes)
    return dict(sorted(classes.items())) if runs_on else {}


def as_classes(text: str) -> list[str]:
    """A label map's names as the list for --classes, in order of id. Raises ValueError."""
    listed = in_order(from_pbtxt(text))
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(
            "--classes needs a different name for each id, counting from 1 with no gaps. To use "
            "other ids, remove --classes, and put the label map in the input folder"
        )
    return listed


def in_order(classes: dict[int, str]) -> list[str] | None:
    """The names as a list of --classes, if the ids run from 1, after any background at 0."""
    first = 0 if classes.get(0, "").strip("_").lower() == "background" else 1
    is_a_run = list(classes) == list(range(first, first + len(classes)))
    return list(classes.values()) if is_a_run else None
