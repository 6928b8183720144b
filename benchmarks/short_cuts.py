"""What each short cut gains: the same job in turn with all of them, and with one switched off."""

import statistics
import sys
from pathlib import Path

from benchmarks.bench import PEERS, Bench, Contender, judge
from benchmarks.feeding import stored
from benchmarks.measure import measure, python_of, times_as_long

_SCRIPT = PEERS / "without.py"
_LEAST_GAIN = 1.05


def build_short_cuts(bench: Bench) -> None:
    """Tiny PNGs, larger PNGs and JPEG photos to raw, without each short cut of a build"""
    for_rows = ["msgspec tables", "cached features", "cut records"]
    for_bytes = ["malloc settings", "write-behind", "early read-back"]
    inputs = {
        bench.inputs.tiny(100_000): for_rows,
        bench.inputs.pngs(10_000): ["inflating ahead"],
        bench.inputs.photos(5_000): for_bytes,
    }
    python = python_of("ours", bench.folder)
    for manifest, short_cuts in inputs.items():
        arguments = bench.ours(manifest).command[1:]
        found = bench.race(
            {
                f"without {name}": Contender(
                    [python, _SCRIPT, name, "command", *arguments], manifest
                )
                for name in ("nothing", *short_cuts)
            }
        )
        with_all = found.pop("without nothing")
        for name, run in found.items():
            judge(f"times as long {name}", times_as_long(run, with_all), _LEAST_GAIN)


def reader_short_cuts(bench: Bench) -> None:
    """An epoch of 5,000 JPEGs or 100,000 tiny images, without each short cut of a reader"""
    photos, tiny = stored(bench) / "ours", bench.folder / "feeding-tiny"
    measure(bench.tool("build", bench.inputs.tiny(100_000), "--output", tiny))
    for short_cut, environment, job, dataset in (
        ("decoding the crop", "tensorflow", "tf-crops", photos),
        ("shared batches", "torch", "torch-crops", photos),
        ("partial tables", "torch", "first-batch", tiny),
    ):
        python = sys.executable if environment == "tensorflow" else python_of("torch", bench.folder)
        ratios = [
            _seconds(python, short_cut, job, dataset) / _seconds(python, "nothing", job, dataset)
            for _ in range(bench.runs)
        ]
        judge(f"times as long without {short_cut}", statistics.median(ratios), _LEAST_GAIN)


def _seconds(python: str, short_cut: str, job: str, dataset: Path) -> float:
    return float(measure([python, _SCRIPT, short_cut, job, dataset]).stdout.split()[-1])
