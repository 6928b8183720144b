"""WebDataset: a tar in which the files of a record lie together and share a name."""

import io
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import quote

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from beam_tfrec.exporting.format import Format
from beam_tfrec.exporting.samples import OBJECT_MASKS, ExportedImage, ExportedSample, SampleMaker
from beam_tfrec.images.picture import Array

# With its field, a name must fit the 255 bytes that a disk allows once the tar is unpacked.
_LONGEST_STEM = 180
_ONE_OF = {"views": "view", OBJECT_MASKS: "object_mask", "frames": "frame"}


class Tars(Format):
    """Writes each shard as a WebDataset tar."""

    suffix = ".tar"

    def write(self, payloads: Iterable[bytes], path: str) -> Iterator[bytes]:
        repeats: Counter[str] = Counter()
        samples = SampleMaker(self.metadata, self.warnings)
        with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
            for sample in map(samples, payloads):
                repeats[stem := stem_of(sample.key)] += 1
                stem += f"+{repeats[stem]}" if repeats[stem] > 1 else ""
                for field, data in _fields(sample, samples.lists):
                    # A new TarInfo has no time and no owner, so the bytes are always the same.
                    member = tarfile.TarInfo(f"{stem}.{field}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
                    yield from (member.name.encode(), data)

    def read(self, path: str) -> Iterator[bytes]:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                content = tar.extractfile(member)
                yield from (member.name.encode(), content.read() if content else b"")


def stem_of(key: str) -> str:
    """A key as the stem of files' names.

    WebDataset ends a key at its first dot. With no slash, a name can lead to no other folder.
    """
    stem = quote(key, safe="").replace(".", "%2E")
    if 0 < len(stem) <= _LONGEST_STEM:
        return stem
    return f"{xxh3_64_hexdigest(stem.encode())}+{stem[17 - _LONGEST_STEM :]}"


def _fields(sample: ExportedSample, lists: list[str]) -> Iterator[tuple[str, bytes]]:
    for name, parts in sample.parts.items():
        for index, part in enumerate(parts):
            data, extension = part if isinstance(part, ExportedImage) else (_npy(part), "npy")
            prefix = f"{_ONE_OF[name]}{index}" if name in lists else name
            yield extension if name == "image" else f"{prefix}.{extension}", data
    if isinstance(label := sample.plain.get("label"), int):
        yield "cls", b"%d" % label
    yield "json", msgspec.json.encode(sample.plain)


def _npy(array: Array) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()
