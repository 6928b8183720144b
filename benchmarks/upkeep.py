"""What an operator asks of a dataset: what a build will cost, and where a record is."""

import csv
import itertools
import json
import os
import shutil

from benchmarks.bench import Bench, judge, show
from benchmarks.measure import measure, times_as_long

_VERSIONS, _ROWS = 10, 1_000_000


def estimate(bench: Bench) -> None:
    """The core-hours that --dry-run foresees, against the time that one worker takes."""
    photos, large = bench.inputs.photos(4_000), bench.inputs.large_photos(40)
    for name, (manifest, *flags) in {
        "raw": [photos],
        "resized": [photos, "--resize=shorter:256", "--image-encoding=jpeg"],
        "tiled": [large, "--tile=512"],
    }.items():
        shutil.rmtree(bench.out, ignore_errors=True)
        build = bench.tool("build", manifest, "--output", bench.out, "--json", *flags)
        foreseen = 3600 * json.loads(measure([*build, "--dry-run"]).stdout)["core_hours"]
        taken = measure([*build, "--workers=1"]).seconds
        print(f"  {name}: {foreseen:.1f} s foreseen, {taken:.1f} s taken")
        judge("times the true cost", foreseen / taken, at_least=0.5, at_most=2)


def find(bench: Bench) -> None:
    """50 keys in ten versions of a million rows, against validating one version."""
    shutil.rmtree(bench.out, ignore_errors=True)
    manifest = bench.inputs.keyed(bench.inputs.specks(), _ROWS)
    measure(bench.tool("build", manifest, "--output", bench.out))
    # Copies of one version take as long to search as ten that differ.
    for number in range(2, _VERSIONS + 1):
        shutil.copytree(bench.out / "v000001", bench.out / f"v{number:06}", copy_function=os.link)
    keys = bench.out.with_name("keys.txt")
    with open(manifest, newline="") as table:
        rows = itertools.islice(csv.DictReader(table), 0, None, _ROWS // 50)
        keys.write_text("\n".join(row["key"] for row in rows))
    finding = bench.tool("find", bench.out, "--keys", keys, "--json")
    rounds = [
        (measure(finding), measure(bench.tool("validate", bench.out))) for _ in range(bench.runs)
    ]
    if len(json.loads(rounds[0][0].stdout)["matches"]) != 50 * _VERSIONS:
        raise SystemExit("find missed some records")
    found, validated = map(show, ("find", "validate"), zip(*rounds, strict=True))
    judge("times as long as validate", times_as_long(found, validated), at_most=1)
