"""A list of keys, as --exclude, `find` and `erase` take it, and what a key says of its parent."""

import json
import re
from collections.abc import Iterator

from beam_tfrec.errors import UsageError
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.text import lines_in
from beam_tfrec.model.secrets import without_secrets

_HEADERS = ("key", "path", "file", "filename", "image")
_FIRST_CELL = re.compile(r'"((?:[^"]|"")*)"|([^,;\t]*)')
# By a group's code: how many of its keys stay. The first of a leak is the one in train.
_KEPT = {"leak": 1, "near_leak": 1, "duplicate_image": 1, "near_duplicate": 1}
_KEPT |= {"label_conflict": 0, "blank_image": 0}
# A row's span of a video, a tile or a clip, and a generator each add one or two.
_MOST_STEPS_IN_A_KEY = 6


def keys_in(path: str, option: str = "--exclude") -> Iterator[str]:
    for number, line in enumerate(map(str.strip, lines_in(path, option)), 1):
        if not line.startswith('{"'):
            key = _first_cell(line, path)
            if key and not (number == 1 and _is_a_table(path) and key.lower() in _HEADERS):
                yield without_secrets(normal(key))
            continue
        try:
            group = json.loads(line)
            keys = list(dict.fromkeys(group["keys"]))
            yield from map(str, keys[_KEPT.get(group["code"], len(keys)) :])
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                f"{path}:{number}: this line is neither a key nor a group from an audit."
            ) from None


def _is_a_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))


def _first_cell(line: str, path: str) -> str:
    """The key in a line. A table may have more cells, but a plain list's comma is in the key."""
    if not (line.startswith('"') or _is_a_table(path)):
        return line
    found = _FIRST_CELL.match(line)
    assert found
    return (found[1] or "").replace('""', '"') or (found[2] or "").strip()


def possible_sources(key: str) -> list[str]:
    """The keys that a derived record's parent may have: a.png, a.png#y0_x0 and others for
    a.png#y0_x0_1.
    """
    parent, mark, part = key.rpartition("#")
    if not mark:
        return []
    inner = [f"{parent}#{part[:end]}" for end, letter in enumerate(part) if letter == "_"]
    return [parent, *inner[:_MOST_STEPS_IN_A_KEY]]
