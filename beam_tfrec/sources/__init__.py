"""The source seam: one module for each kind of place in which a row's bytes can be.

To add a kind, write a module that fits `Source`, name it in SOURCES, and give that name to a Ref.
"""

from typing import Protocol

from beam_tfrec.model import Ref
from beam_tfrec.sources import byte_range, file, inline, labelme, packed, url
from beam_tfrec.sources.fetched import Fetched


class Source(Protocol):
    """One kind of place in which a `Ref`'s bytes may lie."""

    def read(self, ref: Ref) -> Fetched:
        """Bytes that are missing or too large are a Rejection. A fault of storage is a RunError."""

    def stamp(self, ref: Ref) -> str | None:
        """The stamp that `read` would give now, without the bytes. None if they are missing."""


SOURCES: dict[str, Source] = {
    "file": file,
    "range": byte_range,
    "inline": inline,
    "packed": packed,
    "url": url,
    "labelme": labelme,
}


def read(ref: Ref) -> Fetched:
    return SOURCES["url" if ref.is_url else ref.source].read(ref)


def stamp(ref: Ref) -> str | None:
    return SOURCES["url" if ref.is_url else ref.source].stamp(ref)
