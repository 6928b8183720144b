"""From a cell to a file's path, and from a path to a key."""

import posixpath
from collections.abc import Sequence

from beam_tfrec.manifest.cells import Cell, as_whole, id_text, normal
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.embedded.archives import as_unpacked
from beam_tfrec.manifest.tables.columns.roles import LINE, TemplateSegment
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.options.tables import Replacement
from beam_tfrec.storage import paths


class ExactPath(str):
    """A path from a listing. Unlike a cell's, it is not trimmed and its backslashes stay."""

    __slots__ = ()


class _Climbing(str):
    """An absolute path that was written as one from the manifest, such as ../images/a.jpg."""

    __slots__ = ()


def resolve_path(text: str, base: str, replacements: Sequence[Replacement] = ()) -> str:
    if "\\" in text and not paths.is_url(text):
        text = text.replace("\\", "/")
    for old, new in replacements:
        if text.startswith(old):
            rest = text[len(old) :]
            # Without the prefix that held it, what is left starts at the image root.
            text = new + (rest if new else rest.lstrip("/"))
            break
    path = paths.absolute(text, base)
    climbs = "../" in text and text[0] != "/" and not paths.scheme(text)
    return _Climbing(path) if climbs else path


def key_of(path: str, manifest: Manifest) -> str:
    """The path from the key root, which is the same wherever the project lies.

    A path outside the root that the manifest gave whole stays whole, since it does not move.
    """
    if paths.is_url(path):
        return normal(paths.relative(without_secrets(path), without_secrets(manifest.key_root)))
    key = paths.relative(path, manifest.key_root)
    if isinstance(path, _Climbing) and key == path and manifest.key_root:
        key = posixpath.relpath(f"/{path}", f"/{manifest.key_root}")
    return normal(as_unpacked(str(key), path))


def fill(template: Sequence[TemplateSegment], record: Sequence[Cell], line: int | None) -> str:
    """The path that a template makes of a record. It is empty if a cell that it needs is blank."""
    parts = []
    for literal, index, spec in template:
        parts.append(literal)
        if index is not None:
            if not (text := str(line or "") if index == LINE else id_text(record[index])):
                return ""
            # {id:06d} and {id:06} pad a number.
            number = as_whole(text) if spec[-1:] == "d" or spec[:1] == "0" else None
            parts.append(format(text if number is None else number, spec))
    return "".join(parts)
