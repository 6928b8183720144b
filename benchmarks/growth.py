"""How time and memory follow the size of the job, the number of workers and the store."""

import os
import shutil
import sys
import timeit
from pathlib import Path

from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.find import find
from beam_tfrec.options import Options
from benchmarks.bench import Bench, Contender, judge, show
from benchmarks.inputs import files_of
from benchmarks.measure import check_output, measure, times_as_long
from benchmarks.sizing import print_costs
from benchmarks.slow_store import slow_store


def start(bench: Bench) -> None:
    """Starting up"""
    bench.race({"20 photos": bench.ours(bench.inputs.photos(20))})
    helped = show("--help", [measure(bench.tool("build", "--help")) for _ in range(5)])
    judge("seconds", helped.seconds, at_most=0.3)


def scale(bench: Bench) -> None:
    """Ten times the rows, and ten times the bytes of images"""
    pngs, photos = bench.inputs.tiny(100_000), bench.inputs.photos(5_000)
    sized = {f"{n:,} rows": bench.ours(bench.inputs.keyed(pngs, n)) for n in (100_000, 1_000_000)}
    few, many = bench.race(sized).values()
    judge("times the time for each row", times_as_long(many, few) / 10, at_most=1.2)
    judge("GB in all", many.total_mb / 1000, at_most=1.5)
    sized = {f"{n:,} photos": bench.ours(bench.inputs.keyed(photos, n)) for n in (500, 5_000)}
    light, heavy = bench.race(sized).values()
    judge("times the memory", heavy.total_mb / light.total_mb, at_most=1.1)


def ten_million(bench: Bench) -> None:
    """10,000,000 rows over PNGs of 8 x 8, joined to as many labels in another order, once"""
    rows, folder = int(os.environ.get("BEAM_TFREC_BENCH_ROWS", 10_000_000)), bench.folder
    files = [it.relative_to(folder) for it in files_of(bench.inputs.specks())]
    with open(folder / "many.csv", "w") as manifest, open(folder / "labels.csv", "w") as labels:
        manifest.write("key,path\n")
        manifest.writelines(f"k{i},{files[i % len(files)]}\n" for i in range(rows))
        labels.write("key,label\n")
        labels.writelines(f"k{i},{i % 1000}\n" for i in reversed(range(rows)))
    build = bench.ours(folder / "many.csv", f"--join={labels.name}", "--join-on=key")
    shutil.rmtree(bench.out, ignore_errors=True)
    before = os.times()
    show(f"{rows:,} rows", [run := measure(build.command)])
    print(f"  the largest worker took {run.worker_mb:.0f} MB")
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    shards, tables = check_output(bench.out, rows), bench.out.glob("v*/meta/rows/*")
    in_tables = sum(it.stat().st_size for it in tables)
    print(
        f"  {seconds:,.0f} s of CPU; shards {shards / 1e9:.2f} GB, tables {in_tables / 1e9:.2f} GB"
    )


def sizing(bench: Bench) -> None:
    """What a job of 10 million or 1 billion images would shuffle and hold"""
    pngs = bench.inputs.tiny(100_000)
    bench.once(bench.ours(pngs))
    print_costs(pngs, bench.out)


_ONE_AT_A_TIME = """
import sys, time, boto3
client = boto3.client("s3", endpoint_url=sys.argv[1])
started = time.perf_counter()
for number in range(200):
    client.get_object(Bucket="bucket", Key=str(number))["Body"].read()
print((time.perf_counter() - started) / 200)
"""


def latency(bench: Bench) -> None:
    """From S3 with 30 ms added to every read, to raw"""
    inputs = bench.inputs
    for name, local in (
        ("5,000 photos", inputs.photos(5_000)),
        ("10,000 PNGs", inputs.tiny(10_000)),
    ):
        files, manifest = files_of(local), bench.folder / "s3.csv"
        manifest.write_text("path\n" + "".join(f"s3://bucket/{i}\n" for i in range(len(files))))
        with slow_store(files) as endpoint:
            one_read = float(measure([sys.executable, "-c", _ONE_AT_A_TIME, endpoint]).stdout)
            ours = bench.ours(manifest, f"--s3_endpoint_url={endpoint}")._replace(manifest=local)
            seconds = bench.race({name: ours})[name].seconds
        serial = one_read * len(files)
        print(f"  reading one at a time would take {serial:.0f} s, from a sample of 200")
        judge("times as fast", serial / seconds, 15)


def survey(bench: Bench) -> None:
    """100,000 tiny PNGs in folders of classes, against the time to explain that folder"""
    pngs, folder = bench.inputs.tiny(100_000), bench.folder / "classes"
    for number, file in enumerate([] if folder.exists() else files_of(pngs)):
        (link := folder / f"class{number % 100}" / f"{number // 100}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        os.link(file, link)
    ours = Contender(bench.tool("build", folder, "--output", bench.out, "--json"), pngs)
    built, listed = bench.race({"the folder": ours, "a CSV of them": bench.ours(pngs)}).values()
    seconds = min(timeit.repeat(lambda: _explain(folder), number=1, repeat=bench.runs))
    judge("percent of the build spent on the survey", 100 * seconds / built.seconds, at_most=5)
    judge("times as long as from a CSV", times_as_long(built, listed), at_most=1.05)


def _explain(folder: Path) -> None:
    for _ in find([parse_argument(folder)], Options.parse({})):
        pass


def clients(bench: Bench) -> None:
    """10,000 PNGs from S3 with 30 ms added, by boto3 with obstore and by boto3 alone"""
    local, manifest = bench.inputs.tiny(10_000), bench.folder / "s3.csv"
    files, hiding = files_of(local), bench.folder / "without-obstore"
    manifest.write_text("path\n" + "".join(f"s3://bucket/{i}\n" for i in range(len(files))))
    hiding.mkdir(exist_ok=True)
    (hiding / "obstore.py").write_text("raise ImportError")
    with slow_store(files) as endpoint:
        both = bench.ours(manifest, f"--s3_endpoint_url={endpoint}")._replace(manifest=local)
        alone = both._replace(command=["env", f"PYTHONPATH={hiding}", *both.command])
        quick, plain = bench.race({"with obstore": both, "boto3 alone": alone}).values()
    judge("times as fast with obstore", times_as_long(plain, quick), 1.1)
