"""Does a job with one short cut switched off: without.py SHORT_CUT JOB ARGUMENT...

SHORT_CUT may be `nothing`. JOB is `command`, or one of READERS, which takes a dataset and prints
its own seconds, which for TensorFlow are of CPU time. Local workers are forks of this process, so
they lack the short cut too.
"""

import ctypes
import io
import json
import sys
import time
from importlib import import_module
from types import SimpleNamespace

from msgspec.structs import astuple

import beam_tfrec


def replace(module: str, name: str, value: object) -> None:
    target = import_module(f"beam_tfrec.{module}")
    getattr(target, name)
    setattr(target, name, value)


def plain_json(entries: list) -> bytes:
    return json.dumps(
        list(map(astuple, entries)), separators=(",", ":"), check_circular=False
    ).encode()


def whole_tables() -> None:
    from beam_tfrec.dataset_format.table import read_table

    def in_table(path: str, digest: str) -> list[tuple[int, int]]:
        return [(entry.length, entry.crc) for entry in read_table(path, digest) if entry.length]

    replace("dataset.read.listing", "_in_table", in_table)


def no_cached_features() -> None:
    pictures = import_module("beam_tfrec.fields.kinds.pictures")
    for name in ("_around", "_description"):
        setattr(pictures, name, getattr(pictures, name).__wrapped__)


def no_mallopt() -> None:
    library = ctypes.CDLL
    others = SimpleNamespace(sync_file_range=library(None).sync_file_range)
    ctypes.CDLL = lambda name, *rest, **named: library(name, *rest, **named) if name else others


SWITCHES = {
    "nothing": lambda: None,
    "msgspec tables": lambda: replace("dataset_format.table", "_as_json", plain_json),
    "cached features": no_cached_features,
    "cut records": lambda: replace("records.cutting", "rest_of", lambda _: None),
    "inflating ahead": lambda: replace("images.load", "uncompressed", lambda data, _: data),
    "malloc settings": no_mallopt,
    "write-behind": lambda: replace(
        "storage.files", "WrittenBehind", lambda path: io.FileIO(path, "wb")
    ),
    "early read-back": lambda: replace(
        "building.write.shard", "with_read_back", lambda _, files, __: files
    ),
    "decoding the crop": lambda: replace("fields.tensors", "_LEAST_PART_SIDE", 1 << 30),
    "shared batches": lambda: replace("dataset.read.torch_memory", "_LEAST_BYTES", 1 << 60),
    "partial tables": whole_tables,
}
_CROPS = {"batch_size": 64, "shuffle": True, "fit": "random_crop", "size": (224, 224)}


def _torch_crops(split: beam_tfrec.Split) -> object:
    from torch.utils.data import DataLoader

    return DataLoader(split.to_torch(**_CROPS, supervised=True), batch_size=None, num_workers=2)


READERS = {
    "tf-crops": ("tensorflow", lambda split: split.to_tf(**_CROPS)),
    "torch-crops": ("torch", _torch_crops),
    "first-batch": (
        "torch",
        lambda split: [next(iter(split.to_torch(batch_size=64, shuffle=True)))],
    ),
}

if __name__ == "__main__":
    short_cut, job, *arguments = sys.argv[1:]
    SWITCHES[short_cut]()
    if job == "command":
        from beam_tfrec.cli.main import run

        sys.argv[1:] = arguments
        run()
    library, batches_of = READERS[job]
    import_module(library)
    split = beam_tfrec.open_dataset(arguments[0]).split("train")
    # A tf.data epoch takes a second longer in some runs and not in others, at the same CPU time.
    clock = time.process_time if library == "tensorflow" else time.perf_counter
    started = clock()
    batches = batches_of(split)
    if library == "tensorflow":
        # Tracing the graph is a cost of the first epoch alone.
        list(batches.take(20))
        started = clock()
    assert sum(1 for _ in batches)
    print(clock() - started)
