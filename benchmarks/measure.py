"""Runs whole processes, in environments of their own, and measures them."""

import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow.parquet as pq

import beam_tfrec

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "ours": ["-e", f"{ROOT}[aws,video]"],
    "released": [f"git+file://{ROOT}@3a48c3c"],
    "beam": ["apache-beam", "opencv-python-headless", "google-crc32c", "tfrecord"],
    "script": ["simplejpeg", "crc32c"],
    "tensorflow": [
        "tensorflow-cpu",
        "tensorflow-datasets",
        "importlib_resources",
        "opencv-python-headless",
        "pillow",
    ],
    "img2dataset": ["img2dataset"],
    "daft": ["daft"],
    "torch": ["-e", f"{ROOT}[aws]", "torch", "torchvision", "litdata", "timm"],
    "sahi": ["sahi"],
}
# No update checks, no telemetry, and no search for cloud credentials.
OFFLINE = {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "DO_NOT_TRACK": "true",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "WANDB_MODE": "disabled",
    "TFDS_DISABLE_GCS": "1",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}


class Run(NamedTuple):
    seconds: float
    total_mb: float
    """The peak of all its processes' resident memory, with shared pages counted in each."""
    largest_mb: float
    stdout: str = ""
    worker_mb: float = 0
    """The largest process but the first, which in a local build holds the shuffles."""
    rounds: tuple[float, ...] = ()
    """Of a median: the seconds of each run."""


def python_of(name: str, folder: Path) -> str:
    environment = folder / "environments" / name
    python = str(environment / "bin/python")
    if not (environment / "ready").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
        (environment / "ready").touch()
    if "-e" in PACKAGES[name]:
        # pip compiles what it installs, but not an editable package.
        subprocess.run([python, "-m", "compileall", "-q", ROOT / "beam_tfrec"], check=True)
    return python


def measure(command: Sequence[object]) -> Run:
    peaks = [0, 0, 0]
    ended = threading.Event()

    def watch(root: psutil.Process) -> None:
        while not ended.wait(0.25):
            with suppress(psutil.Error):
                sizes = [it.memory_info().rss for it in (root, *root.children(recursive=True))]
                peaks[:] = map(max, peaks, (sum(sizes), max(sizes), max(sizes[1:], default=0)))

    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | OFFLINE,
        )
        threading.Thread(target=watch, args=(process,)).start()
        stdout = process.communicate()[0]
        seconds = time.perf_counter() - started
        ended.set()
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
    return Run(seconds, peaks[0] / 1e6, peaks[1] / 1e6, stdout, peaks[2] / 1e6)


def median(runs: Sequence[Run]) -> Run:
    rounds = tuple(run.seconds for run in runs)
    total, largest = max(run.total_mb for run in runs), max(run.largest_mb for run in runs)
    return Run(statistics.median(rounds), total, largest, rounds=rounds)


def times_as_long(one: Run, other: Run) -> float:
    """Round by round, since a machine's speed drifts from one to the next."""
    return statistics.median(a / b for a, b in zip(one.rounds, other.rounds, strict=True))


def check_output(folder: Path, expected: int) -> int:
    """Counts the records that a run left, and returns their size."""
    files = [it for it in folder.rglob("*") if ".tfrecord" in it.name or it.suffix == ".tar"]
    files = files or list(folder.rglob("*.parquet"))
    count = 0
    for file in files:
        if file.suffix == ".tar":
            with tarfile.open(file) as archive:
                count += sum(name.endswith(".jpg") for name in archive.getnames())
        elif file.suffix == ".parquet":
            count += pq.read_table(file, columns=["image"]).drop_null().num_rows
        else:
            count += sum(1 for _ in beam_tfrec.read_records(file))
    if count != expected:
        raise SystemExit(f"{folder} has {count} records, not {expected}.")
    return sum(file.stat().st_size for file in files)
