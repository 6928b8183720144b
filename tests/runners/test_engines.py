"""Real Flink and real Prism. `make test-flink` and `make test-prism` provide them."""

import json
import os

import pytest

from tests.support.data import Photos, build, command, digests, put, records
from tests.support.parts import Sources
from tests.support.servers import free_port, serving

DIES_ONCE = """
import os, pathlib, signal

def f(row):
    seen = pathlib.Path(row["path"]).parents[1] / "seen"
    with open(seen, "a") as file:
        file.write(f"{os.getpid()}\\n")
    death = seen.with_name("death")
    # Well past the rows that are sampled to size the shards, and inside a shard.
    if len(seen.read_text().split()) >= 40 and not death.exists():
        death.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return row["image"]
"""


@pytest.fixture(
    params=[
        pytest.param("flink", marks=pytest.mark.flink),
        pytest.param("prism", marks=pytest.mark.prism),
    ]
)
def flags(request):
    if request.param == "flink":
        yield os.environ["FLINK_FLAGS"].split()
        return
    port = free_port()
    with serving([os.environ["PRISM"], f"--job_port={port}", "--serve_http=false"], port):
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=127.0.0.1:{port}",
            "--environment_type=LOOPBACK",
        ]


def run(*arguments, status=0):
    done = command(*arguments, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_the_shards_are_those_of_a_local_build(tmp_path, out, flags):
    photos = Photos(tmp_path / "photos", 80)
    shape = ["--num-shards=4", "--splits=train=0.7,test=0.3"]
    for generation, decoded in enumerate([80, 1]):
        report = run("build", photos.manifest, "--output", out, *shape, *flags)
        assert (report["status"], report["decoded"]) == ("published", decoded)
        local = tmp_path / f"local{generation}"
        run("build", photos.manifest, "--output", local, *shape)
        assert digests(out) == digests(local)
        photos.add()
    assert run("validate", out, *flags)["records"] == 81


@pytest.mark.parametrize("kind", ["clips", "chosen for a model"])
def test_parts_choices_and_models_give_the_local_shards(tmp_path, out, flags, kind):
    sources = Sources(tmp_path / "in", kind)
    report = run("build", sources.manifest, "--output", out, *sources.flags, *flags)
    assert report["records"] == sources.build(tmp_path / "local").records > 1
    assert digests(out) == digests(tmp_path / "local")


def test_a_refusal_and_a_bad_manifest_keep_their_exit_statuses(photos, out, flags):
    put(photos.folder / "images/000.jpg", b"")
    report = run("build", photos.manifest, "--output", out, *flags, status=1)
    assert (report["status"], report["rejected"]) == ("refused", 1)
    manifest = put(photos.manifest, 'path,label\n"a.jpg,cat\n')
    error = run("build", manifest, "--output", out, *flags, status=2)["error"]
    assert error.startswith(f"{manifest}:2: a quote")
    assert error.endswith('disk".')
    assert not (out / "CURRENT").exists()


@pytest.mark.flink
def test_flink_restarts_a_killed_worker_and_no_row_is_lost_or_doubled(tmp_path, out):
    photos = Photos(tmp_path / "photos", 80)
    transform = f"--transform={put(tmp_path / 'dies.py', DIES_ONCE)}:f"
    report = run(
        "build",
        photos.manifest,
        "--output",
        out,
        "--num-shards=4",
        transform,
        *os.environ["FLINK_FLAGS"].split(),
    )
    assert (photos.folder / "death").exists()
    assert report["written"] == len(records(out)) == 80
    build(photos.manifest, tmp_path / "local", num_shards=4)
    assert digests(out) == digests(tmp_path / "local")
