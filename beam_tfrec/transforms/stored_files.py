"""The entry by which a row from ReadDataset keeps the bytes of an image that no step changed."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_128_intdigest

from beam_tfrec.images.picture import Array
from beam_tfrec.model.text import counted

STORED_FILES = "stored_files"


class StoredFiles:
    """The JPEGs and PNGs of a record, each known by its pixels, to tell which are untouched."""

    def __init__(self, pairs: Iterable[tuple[Array, bytes]]) -> None:
        self._files = {_identity(pixels): data for pixels, data in pairs}

    def __repr__(self) -> str:
        return f"<{counted(len(self._files), 'stored file')}>"

    def get(self, pixels: object) -> bytes | None:
        return self._files.get(_identity(pixels)) if isinstance(pixels, np.ndarray) else None


def _identity(pixels: Array) -> tuple[object, ...]:
    return pixels.shape, pixels.dtype.str, xxh3_128_intdigest(pixels.tobytes())
