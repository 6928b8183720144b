"""Feeding a trainer with 256-pixel JPEGs: shuffle, decode, crop to 224 at random, batch by 64."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np

import beam_tfrec
from beam_tfrec.dataset.read.order import ShuffledOrder, Stock
from beam_tfrec.records import example
from benchmarks.bench import PEERS, RESIZED, Bench, judge
from benchmarks.measure import measure, python_of
from benchmarks.slow_store import slow_store

_PHOTOS = 5_000


def stored(bench: Bench) -> Path:
    """A folder with the same JPEGs as `ours`, as `files` and, on demand, as `files-litdata`."""
    manifest = bench.inputs.photos(_PHOTOS)
    folder = bench.folder / f"feeding-{manifest.stem}"
    if not (folder / "ready").exists():
        measure(bench.tool("build", manifest, "--output", folder / "ours", *RESIZED))
        shards = beam_tfrec.open_dataset(folder / "ours").split("train").files
        records = (it for shard in shards for it in beam_tfrec.read_records(shard))
        for number, features in enumerate(map(example.parse, records)):
            file = folder / f"files/{features['label'][0]}/{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(features["image_encoded"][0])
        (folder / "ready").touch()
    return folder


def _race(
    bench: Bench, commands: dict[str, Sequence[object]], epochs: int, targets: dict[str, float]
) -> None:
    """The first is ours. Each prints its own seconds and CPU seconds, which leave out imports."""
    times: dict[str, list[list[float]]] = {name: [] for name in commands}
    for _ in range(bench.runs):
        for name, command in commands.items():
            printed = measure([*command, epochs]).stdout.splitlines()[-1]
            times[name].append(list(map(float, printed.split())))
    for name, rounds in times.items():
        seconds, cpu_seconds = np.median(rounds, axis=0) / (epochs * _PHOTOS)
        print(f"  {name:28}{1 / seconds:7,.0f} a second, {cpu_seconds * 1e3:.2f} ms of CPU each")
    ours, *peers = times
    for name in peers:
        speed, cpu = np.median(np.divide(times[name], times[ours]), axis=0)
        if name in targets:
            judge(f"times as fast as {name}", speed, targets[name])
        print(f"  -> against {name}: {speed:.2f} by the clock, {cpu:.2f} by CPU time")


def loader(bench: Bench) -> None:
    """to_tf against hand-tuned tf.data: one crops after decoding, and one fuses the two"""
    dataset = stored(bench) / "ours"
    names = {"to_tf": "ours", "hand-tuned": "tuned", "hand-tuned and fused": "fused"}
    script = [sys.executable, PEERS / "read_epochs.py"]
    _race(bench, {name: [*script, it, dataset] for name, it in names.items()}, 2, {"hand-tuned": 1})


def torch_loader(bench: Bench) -> None:
    """to_torch against torchvision's ImageFolder, with two workers each"""
    folder, script = stored(bench), [python_of("torch", bench.folder), PEERS / "torch_epochs.py"]
    commands = {
        "to_torch": [*script, "ours", folder / "ours"],
        "ImageFolder": [*script, "folder", folder / "files"],
    }
    _race(bench, commands, 2, {"ImageFolder": 1.5})


def bucket_loader(bench: Bench) -> None:
    """A first epoch from S3 with 30 ms added, into an empty cache, against LitData's"""
    folder, script = stored(bench), [python_of("torch", bench.folder), PEERS / "torch_epochs.py"]
    if not (folder / "files-litdata/index.json").exists():
        measure([*script, "convert", folder / "files", 0])
    commands = {
        "to_torch": [*script, "ours", "s3://bucket/ours"],
        "LitData": [*script, "litdata", "s3://bucket/files-litdata"],
    }
    with slow_store(folder) as endpoint, mock.patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint):
        _race(bench, commands, 1, {"LitData": 1.2})


def mixing(bench: Bench) -> None:
    """The order for a million records of 40 KB, in 250 shards that each hold one class"""
    shard_records, record_bytes, batch = 4_000, 40_000, 64
    positions = np.arange(250 * shard_records)

    def classes(records: np.ndarray) -> float:
        batches = np.sort(
            records[: len(records) // batch * batch].reshape(-1, batch) // shard_records
        )
        return float(np.mean(np.count_nonzero(np.diff(batches), axis=1) + 1))

    perfect = classes(np.random.default_rng(0).permutation(positions))
    print(f"  A perfect shuffle has {perfect:.1f} classes in a batch of {batch}.")
    for is_compressed in (False, True):
        stock = Stock([shard_records] * 250, record_bytes, is_compressed, len(positions))
        order = ShuffledOrder([stock], seed=0, epoch=0)
        windows = [
            order.records_at(it)
            for it in np.split(positions, positions[order.window :: order.window])
        ]
        for workers in (1, 8, 64):
            variety = classes(np.concatenate(windows)[::workers]) / perfect
            runs = [1 + np.count_nonzero(np.diff(np.sort(it[::workers])) > 1) for it in windows]
            run_mb = len(positions) / workers / sum(runs) * record_bytes / 1e6
            print(
                f"  {'gzip' if is_compressed else 'plain'}, one of {workers:2} workers: "
                f"{variety:.2f} of that, in runs of {run_mb:.1f} MB"
            )
        judge(
            "of a perfect shuffle, for all workers together",
            classes(np.concatenate(windows)) / perfect,
            0.9,
        )
