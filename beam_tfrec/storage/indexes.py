"""The file of a staging index: any bytes, then what it says, then whose it is."""

import json
import struct
from typing import BinaryIO, NamedTuple

from isal import isal_zlib

from beam_tfrec.storage import files, staging

# Raise this when what any index says changes its form or meaning.
_REVISION = 3
_LENGTHS = struct.Struct("<QQ")


class Owner(NamedTuple):
    """The source and the build that an index was made for. It is good for no other."""

    path: str
    stamp: str
    recipe: str
    revision: int = _REVISION
    launch: str = ""
    """The launch that wrote the index. `finish` fills it in."""


def finish(file: BinaryIO, owner: Owner, content: bytes) -> None:
    owner = owner._replace(launch=staging.area().launch)
    body, label = isal_zlib.compress(content, 1), json.dumps(owner).encode()
    file.writelines([body, label, _LENGTHS.pack(len(body), len(label))])


def load(path: str, owner: Owner) -> bytes | None:
    """Returns the index, or None if it is missing, damaged or out of date."""
    try:
        found, start, length = _trailer(path)
        area = staging.area()
        if found != owner._replace(launch=area.launch if area.starts_afresh else found.launch):
            return None
        return bytes(isal_zlib.decompress(files.read_range(path, start, length)))
    except (FileNotFoundError, ValueError, isal_zlib.error):
        return None


def owner_of(path: str) -> Owner | None:
    try:
        return _trailer(path)[0]
    except (FileNotFoundError, ValueError):
        return None


def _trailer(path: str) -> tuple[Owner, int, int]:
    """The owner, and the start and length of the content."""
    if (found := files.stat(path)) is None:
        raise FileNotFoundError(path)
    end = found.size - _LENGTHS.size
    try:
        body, label = _LENGTHS.unpack(files.read_range(path, max(end, 0), _LENGTHS.size))
        if body + label > end:
            raise ValueError(path)
        owner = Owner(*json.loads(files.read_range(path, end - label, label)))
    except (struct.error, TypeError):
        raise ValueError(path) from None
    return owner, end - label - body, body
