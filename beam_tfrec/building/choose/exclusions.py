"""--exclude: the keys of a list or of an audit's groups, which meet the rows in their buckets."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from beam_tfrec import storage
from beam_tfrec.building.packs import Pack, scatter
from beam_tfrec.dataset_format import layout
from beam_tfrec.dataset_format.metadata import Metadata
from beam_tfrec.dataset_format.order import bucket_of, order_hash
from beam_tfrec.errors import DataError, UsageError
from beam_tfrec.manifest.cells import normal
from beam_tfrec.manifest.text import lines_in
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.options import Options
from beam_tfrec.records.files import digest_of
from beam_tfrec.storage import paths

_KEYS_AT_ONCE = 100_000
_HEADERS = ("key", "path", "file", "filename", "image")
_FIRST_CELL = re.compile(r'"((?:[^"]|"")*)"|([^,;\t]*)')
# By a group's code: how many of its keys stay. The first of a leak is the one in train.
_KEPT = {"leak": 1, "near_leak": 1, "duplicate_image": 1, "near_duplicate": 1}
_KEPT |= {"label_conflict": 0, "blank_image": 0}


class Exclusion(NamedTuple):
    row_key: str
    key: str
    """The same, or that of one tile or clip of the row."""


def digests(root: str, options: Options) -> list[str]:
    """Of the files, so that a night on which only they change is not taken for unchanged."""
    for path in options.choices.exclude:
        if path.startswith(
            (paths.join(root, layout.LATEST) + "/", paths.join(root, layout.WORK) + "/")
        ):
            raise UsageError(f"--exclude {path}: this build would replace that file. Give a copy.")
        if storage.stat(path) is None:
            raise UsageError(f"--exclude: there is no file {path}.")
    return [str(digest_of(path)) for path in options.choices.exclude]


def refuse_emptied(options: Options, published: Metadata | None) -> None:
    """A second audit is clean, and writes its empty list over the first."""
    if not (published and published.skip_reasons.get("exclude")):
        return
    for path in (it for it in options.choices.exclude if it.endswith(".jsonl")):
        if not any(map(str.strip, lines_in(path, "--exclude"))):
            raise DataError(
                f"--exclude {path} is empty, but {published.version} excluded rows, which would "
                "come back. If a later audit has replaced the file, restore it. Otherwise leave "
                "the option out."
            )


def keys_in(path: str) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, lines_in(path, "--exclude")), 1):
        if not line.startswith('{"'):
            key = _first_cell(line, path)
            if key and not (number == 1 and key.lower() in _HEADERS):
                yield without_secrets(normal(key))
            continue
        try:
            group = json.loads(line)
            keys = list(dict.fromkeys(group["keys"]))
            yield from map(str, keys[_KEPT.get(group["code"], len(keys)) :])
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                f"{path}:{number}: it is neither a key nor an audit's group."
            ) from None


def _first_cell(line: str, path: str) -> str:
    """A table may have more, such as the reason. In a plain list a comma is part of the key."""
    if not (line.startswith('"') or path.lower().endswith((".csv", ".tsv"))):
        return line
    found = _FIRST_CELL.match(line)
    assert found
    return (found[1] or "").replace('""', '"') or (found[2] or "").strip()


def scatter_exclusions(
    path: str, options: Options, buckets: int
) -> Iterator[tuple[int, Pack[Exclusion]]]:
    keys, seed = keys_in(path), options.order.seed
    while some := list(itertools.islice(keys, _KEYS_AT_ONCE)):
        found = [Exclusion(key, key) for key in some]
        if options.makes_parts:
            found += [Exclusion(it, key) for key in some for it in _sources_of(key)]
        yield from scatter((bucket_of(order_hash(it.row_key, seed), buckets), it) for it in found)


def _sources_of(key: str) -> list[str]:
    """Those of which it may be a part: a.png of a.png#y0_x0, and a.mp4#3-5 of a.mp4#3-5_0."""
    source, mark, part = key.rpartition("#")
    inner = [f"{source}#{part[:end]}" for end, it in enumerate(part) if it == "_"]
    return [source, *inner[:4]] if mark else []


def by_row(exclusions: Iterable[Exclusion]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for row_key, key in exclusions:
        found[row_key].add(key)
    return dict(found)
