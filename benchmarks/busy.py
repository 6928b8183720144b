"""How busy many workers stay. Rows that sleep stand in for rows that compute."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from benchmarks.bench import Bench, judge
from benchmarks.inputs import files_of
from benchmarks.measure import check_output, measure, times_as_long

ROWS, SECONDS_FOR_A_ROW, _WORKERS = 1280, 0.5, 32
SLEEPING = """
import time

def f(row):
    started = time.time()
    time.sleep({seconds})
    with open("{calls}", "a") as calls:
        calls.write(f"{{started}} {{time.time()}}\\n")
    return row
"""


def busy_share(calls: Iterable[str], workers: int, seconds_of_work: float) -> float:
    """From the first call's start to the last one's end. Rows made twice count only once."""
    times = [float(time) for call in calls for time in call.split()]
    return seconds_of_work / workers / (max(times) - min(times))


def workers(bench: Bench) -> None:
    """1,280 rows of half a second with 32 workers; 5,000 photos by one worker and by two"""
    calls, module = bench.out.with_name("calls"), bench.out.with_name("sleeping.py")
    module.write_text(SLEEPING.format(seconds=SECONDS_FOR_A_ROW, calls=calls))

    def build(name: str, rows: int, *flags: str) -> None:
        calls.write_text("")
        flags += (f"--transform={module}:f", "--code-version=1", f"--workers={_WORKERS}")
        # This may install the package, which must not count as the build's CPU time.
        command = bench.ours(_by_day(bench, rows), *flags).command
        cpu_before = sum(os.times()[2:4])
        run = measure(command)
        cpu = sum(os.times()[2:4]) - cpu_before
        check_output(max(bench.out.glob("v*")), rows)
        if name:
            print(f"  {name}: {run.seconds:.1f} s, with {cpu:.1f} s of CPU")
            share = busy_share(calls.read_text().splitlines(), _WORKERS, ROWS * SECONDS_FOR_A_ROW)
            judge("share of the time that the workers are busy", share, 0.8)

    shutil.rmtree(bench.out, ignore_errors=True)
    build("a first build", ROWS)
    shutil.rmtree(bench.out)
    build("", 64, "--partition-by=day")
    build("a night that adds one partition", 64 + ROWS, "--partition-by=day")

    photos = bench.inputs.photos(5_000)
    one, two = bench.race(
        {f"{n} workers": bench.ours(photos, f"--workers={n}") for n in (1, 2)}
    ).values()
    judge("times as fast with two", times_as_long(one, two), 1.7)


def _by_day(bench: Bench, rows: int) -> Path:
    """The first 64 rows are of four days, and all the others of a fifth."""
    files = files_of(bench.inputs.tiny(10_000))[:rows]
    lines = (f"{file},{i % 10},day{min(i // 16, 4)}\n" for i, file in enumerate(files))
    manifest = bench.out.with_name("days.csv")
    manifest.write_text("".join(["path,label,day\n", *lines]))
    return manifest
