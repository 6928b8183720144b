"""The package as users and workers get it: in new environments, outside the checkout."""

import json
import subprocess
import sys

import pytest

from tests.support.data import IN_PROCESS, ROOT, build, digests, put
from tests.support.servers import free_port, serving

pytestmark = pytest.mark.install


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, requirement):
    run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    run(folder / "bin/pip", "install", "-q", requirement, cwd=folder.parent)
    assert "tensorflow" not in run(folder / "bin/pip", "list", cwd=folder.parent)
    return folder / "bin"


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return environment(folder / "env", next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("git") / "env", f"git+file://{ROOT}")


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_main_job_runs_without_tensorflow(request, source, photos, out):
    tool = request.getfixturevalue(source) / "beam-tfrec"
    run(
        tool,
        "build",
        photos.manifest.name,
        "--output",
        out,
        "--runner=DirectRunner",
        cwd=photos.folder,
    )
    assert json.loads(run(tool, "validate", out, "--json", cwd=out))["records"] == 12
    run(tool, "inspect", out, "--html", "page.html", "--sheet", "sheet.png", cwd=photos.folder)
    refused = subprocess.run([tool, "validate", "s3://bucket/x"], capture_output=True, text=True)
    assert (refused.returncode, "beam_tfrec[aws]" in refused.stderr) == (2, True)


def test_the_newest_supported_beam_builds_the_same_bytes(from_wheel, photos, out, tmp_path):
    """Both builds use the new environment's codecs, so only the way of running differs."""
    words = [from_wheel / "beam-tfrec", "build", photos.manifest, "--num-shards=4", "--output"]
    pooled = subprocess.run([*words, out, "--workers=2"], capture_output=True, text=True)
    assert pooled.returncode == 0, pooled.stderr
    run(*words, tmp_path / "alone", *IN_PROCESS, cwd=tmp_path)
    assert digests(out) == digests(tmp_path / "alone")


SHIP = """
import shutil
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from beam_tfrec.building.libraries import library_versions
from beam_tfrec.runners import wheel

options = PipelineOptions(["--runner=DataflowRunner"])
wheel.ship(options, library_versions())
print(shutil.copy(options.view_as(SetupOptions).extra_packages[0], "."))
"""


def test_workers_need_only_the_wheel_that_the_launcher_ships(from_wheel, photos, out, tmp_path):
    shipped = tmp_path / run(from_wheel / "python", "-c", SHIP, cwd=tmp_path).strip()
    workers = environment(tmp_path / "workers", shipped)
    put(photos.folder / "mine.py", "def flip(row): return row['image'][::-1]")
    port = free_port()
    service = [
        workers / "python",
        "-m",
        "apache_beam.runners.portability.local_job_service_main",
        "-p",
        str(port),
    ]
    with serving(service, port, cwd=workers):
        flags = [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{port}",
            "--transform=mine:flip",
            "--json",
        ]
        flags += ["--environment_type=beam:env:harness_subprocess_python:v1"]
        flags += [
            f"--environment_config={workers}/python -m apache_beam.runners.worker.sdk_worker_main"
        ]
        report = run(
            from_wheel / "beam-tfrec",
            "build",
            photos.manifest,
            "--output",
            out,
            *flags,
            cwd=photos.folder,
        )
    assert "is a local path" in json.loads(report)["warnings"][0]
    build(photos.manifest, tmp_path / "local", transform=f"{photos.folder}/mine.py:flip")
    assert digests(out) == digests(tmp_path / "local")
