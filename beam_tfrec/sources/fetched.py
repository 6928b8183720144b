"""What every source returns."""

from msgspec import Struct

from beam_tfrec.limits import MAX_FILE_BYTES
from beam_tfrec.model import Rejection
from beam_tfrec.model.problems import MISSING


class Fetched(Struct, gc=False):
    """Some bytes, with the stamp that their file had when they were read."""

    data: bytes | Rejection
    stamp: str | None
    """Changes when the bytes do. It is hashed into row tables, so its form may never change."""


NOTHING_THERE = Fetched(Rejection(MISSING, "there is no such file."), None)


def too_large(size: int, stamp: str | None) -> Fetched:
    detail = f"it has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}."
    return Fetched(Rejection("too_large", detail), stamp)
