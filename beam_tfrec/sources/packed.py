"""Bytes inside a larger file, hashed when their row was made: in a staged pack, or where they were.

The stamp is that hash, so a record is reused without its pack, wherever the pack may lie.
"""

from typing import BinaryIO

from xxhash import xxh3_64_hexdigest

from beam_tfrec import storage
from beam_tfrec.errors import RunError
from beam_tfrec.model import Ref
from beam_tfrec.model.ref import ByteSpan, Container
from beam_tfrec.sources.fetched import Fetched
from beam_tfrec.storage import segments, staging


class Packer:
    """Lays values end to end. With no file it only works out where they would lie."""

    def __init__(self, file: BinaryIO | segments.Writer | None) -> None:
        self._file = file
        self.size = 0

    def __call__(self, data: bytes | memoryview) -> ByteSpan:
        span = ByteSpan(self.size, len(data), xxh3_64_hexdigest(data))
        if self._file:
            self._file.write(data)
        self.size += len(data)
        return span


def read(ref: Ref) -> Fetched:
    pack = ref.pack or staging.area().pack(ref.container)
    data = _checked(pack, ref)
    if data is None and ref.container:
        data = _staged_again(pack, ref, ref.container)
    if data is None:
        what = ref.path if ref.container or pack == ref.path else f"The staged copy of {ref.path}"
        raise RunError(f"{what} changed while the build was reading it. Run the build again.")
    return Fetched(ref.data + data, stamp(ref))


def stamp(ref: Ref) -> str | None:
    return f"{ref.stamp}:{xxh3_64_hexdigest(ref.data)}" if ref.data else ref.stamp


def _checked(pack: str, ref: Ref) -> bytes | None:
    read_range = storage.read_range if ref.pack else segments.read_range
    try:
        data = read_range(pack, ref.offset, ref.length) if ref.length else b""
    except FileNotFoundError:
        return None
    return data if xxh3_64_hexdigest(data) == ref.stamp else None


def _staged_again(pack: str, ref: Ref, container: Container) -> bytes | None:
    with staging.alone(pack):
        if (data := _checked(pack, ref)) is not None:
            return data
        with segments.create(pack) as file:
            for _ in container.entries(Packer(file)):
                pass
    return _checked(pack, ref)
