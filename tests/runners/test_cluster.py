"""Three Flink hosts and a bucket, with nothing shared. `make test-cluster` provides them."""

import json
import shutil
import subprocess
import time
import uuid
from collections import Counter
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_tfrec import storage
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.dataset_format.table import read_table
from tests.support import cluster as hosts
from tests.support.cluster import wait_until
from tests.support.data import COMMAND, encoded, noise, put, write_csv

pytestmark = pytest.mark.cluster

ROWS = 120
NOTING = """
import time, traceback

def f(row):
    # The plan and the check of --code-version make a few rows once more, on purpose.
    callers = " ".join(frame.filename for frame in traceback.extract_stack())
    if "spot_check" not in callers and "record_sizes" not in callers:
        with open("/tmp/decoded", "a") as file:
            file.write(row["key"] + "\\n")
    time.sleep({seconds})
    return row["image"][::-1]
"""


@pytest.fixture(scope="module")
def running():
    with hosts.cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in hosts.environment(cluster).items():
            patch.setenv(name, value)
        yield cluster


@pytest.fixture
def cluster(running):
    running.wait_until_idle()
    forget_decoded(running)
    running.root = f"s3://bucket/{uuid.uuid4().hex}"
    return running


def forget_decoded(cluster):
    for host in cluster.workers:
        put(host.tmp / "decoded", "")


def decoded_by(host):
    return (host.tmp / "decoded").read_text().split()


@contextmanager
def started(*arguments):
    words = [*COMMAND, *map(str, arguments), "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def result_of(process):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors.decode()
    return json.loads(out)


def run(*arguments):
    with started(*arguments) as process:
        return result_of(process)


def shards_of(root):
    version = open_version(root)
    return {it.file: storage.read(version.path(it.file)) for it in version.metadata.shards}


def loose_files(root, numbers):
    for number in numbers:
        if not storage.stat(path := f"{root}/loose/{number}.png"):
            storage.write(path, encoded(noise(number)))
    lines = (f"loose/{number}.png,{'ab'[number % 2]}\n" for number in numbers)
    storage.write(f"{root}/loose.csv", "".join(["path,label\n", *lines]).encode())
    return f"{root}/loose.csv"


def zip_and_parquet(root, folder):
    rows = [{"path": f"zipped/{it}.png", "label": "ab"[it % 2]} for it in range(40)]
    for number, row in enumerate(rows):
        put(folder / "zip" / row["path"], noise(1000 + number))
    write_csv(folder / "zip/m.csv", rows)
    shutil.make_archive(str(folder / "set"), "zip", folder / "zip")
    # The last is a copy of a loose file, for the audit to find.
    images = [{"bytes": encoded(noise(it)), "path": None} for it in [*range(2000, 2039), 0]]
    table = pa.table({"image": images, "label": ["a", "b"] * 20})
    pq.write_table(table, folder / "set.parquet", row_group_size=10)
    for name in ("set.zip", "set.parquet"):
        storage.write(f"{root}/{name}", (folder / name).read_bytes())
    return [f"{root}/set.zip/m.csv", f"{root}/set.parquet"]


def noting(folder, seconds):
    """Only the launcher has this file. A local build is given the same work without the notes."""
    there = put(folder / "noting.py", NOTING.format(seconds=seconds))
    here = put(folder / "plain.py", "def f(row): return row['image'][::-1]")
    return f"--transform={there}:f", f"--transform={here}:f"


def test_every_command_gives_the_local_bytes(cluster, tmp_path):
    root, there, here = cluster.root, cluster.flags(), cluster.store_flags()
    inputs = [loose_files(root, range(40)), *zip_and_parquet(root, tmp_path)]
    build = ["build", *inputs, "--num-shards=8", "--splits=train=0.7,test=0.3"]
    build += ["--image-encoding=png", "--code-version=1"]
    noted, plain = noting(tmp_path, 0)
    for night, decoded in enumerate([ROWS, 2]):
        assert run(*build, noted, "--output", f"{root}/out", *there)["decoded"] == decoded
        run(*build, plain, "--output", f"{root}/local{night}", *here)
        assert shards_of(f"{root}/out") == shards_of(f"{root}/local{night}")
        loose_files(root, range(42))
    shares = [len(decoded_by(host)) for host in cluster.workers]
    assert sum(shares) == ROWS + 2 and min(shares) > 0
    for host in cluster.workers:
        assert list(host.home.glob("venv/lib/*/site-packages/beam_tfrec/__init__.py"))
    there.append(f"--temp_location={root}/temp")
    assert run("validate", f"{root}/out", "--deep", *there)["records"] == ROWS + 2
    for name, flags in (("there", there), ("here", here)):
        run("audit", f"{root}/out", "--groups", tmp_path / name, *flags)
        run("export", f"{root}/out", "--format=parquet", "--output", f"{root}/{name}", *flags)
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes() != b""
    exports = [list(map(storage.read, storage.walk(f"{root}/{it}"))) for it in ("there", "here")]
    assert exports[0] == exports[1] != []


def finished_keys(out):
    """Of the shards that have a receipt."""
    keys = set()
    for path in (it for it in storage.walk(f"{out}/_work/shards") if it.endswith(".receipt")):
        digest = json.loads(storage.read(path))["shard"]["table_digest"]
        keys |= {it.key for it in read_table(path.replace(".receipt", ".rows"), digest)}
    return keys


def busiest(cluster):
    return max(cluster.workers, key=lambda host: (host.tmp / "decoded").stat().st_mtime)


def kill_a_worker(cluster, launcher):
    (host := busiest(cluster)).kill()
    cluster.start_worker(host)


def cut_a_worker_off(cluster, launcher):
    """It goes on running, and comes back once Flink has given it up."""
    (host := busiest(cluster)).set_cable("down")
    try:
        wait_until(lambda: cluster.overview().get("taskmanagers") == 2, "Flink to notice")
    finally:
        host.set_cable("up")


def restart_the_store(cluster, launcher):
    cluster.store.kill()
    time.sleep(2)
    cluster.start_store()


def kill_the_launcher(cluster, launcher):
    launcher.kill()


@pytest.mark.parametrize(
    ("fault", "shards"),
    [(kill_a_worker, 4), (cut_a_worker_off, 15), (restart_the_store, 15), (kill_the_launcher, 4)],
)
def test_a_fault_loses_and_doubles_nothing(cluster, tmp_path, fault, shards):
    """Four shards are so few that their records are made in small tasks."""
    out, (noted, plain) = f"{cluster.root}/out", noting(tmp_path, 0.4)
    build = ["build", loose_files(cluster.root, range(ROWS)), f"--num-shards={shards}"]
    build += ["--image-encoding=png", "--code-version=1"]
    with started(*build, noted, "--output", out, *cluster.flags()) as launcher:

        def is_under_way():
            assert launcher.poll() is None, launcher.stderr.read().decode()
            return sum(len(decoded_by(host)) for host in cluster.workers) > ROWS // 4

        wait_until(is_under_way, "a quarter of the rows")
        finished = wait_until(lambda: finished_keys(out), "a finished shard")
        assert len(finished) < ROWS
        fault(cluster, launcher)
        if fault is kill_the_launcher:
            wait_until(lambda: storage.stat(f"{out}/CURRENT"), "the job to publish by itself")
        else:
            assert result_of(launcher)["written"] == ROWS
    times = Counter(key for host in cluster.workers for key in decoded_by(host))
    assert {times[key] for key in finished} == {1}
    run(*build, plain, "--output", f"{cluster.root}/local", *cluster.store_flags())
    assert shards_of(out) == shards_of(f"{cluster.root}/local")
    assert run("validate", out, *cluster.store_flags())["ok"]
