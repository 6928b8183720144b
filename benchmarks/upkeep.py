"""What an operator asks of a dataset: what a build will cost, and where a record is."""

import csv
import itertools
import json
import os
import shutil

from benchmarks.bench import Bench, judge, show
from benchmarks.measure import measure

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
    found = measure(bench.tool("find", bench.out, "--keys", keys, "--json"))
    if len(json.loads(found.stdout)["matches"]) != 50 * _VERSIONS:
        raise SystemExit("find missed some records")
    validated = measure(bench.tool("validate", bench.out))
    show("find", [found])
    show("validate", [validated])
    judge("times as long as validate", found.seconds / validated.seconds, at_most=1)
