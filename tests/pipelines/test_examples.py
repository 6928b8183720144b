import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from beam_tfrec.cli.arguments import parse
from beam_tfrec.options import Options
from tests.support.data import ROOT, command

PIPELINES = ROOT / "pipelines"
EXAMPLES = {
    "filter_rows": r"\['square', 'triangle'\]",
    "own_steps": "120 valid records",
    "compact_images": r"raw: \d\d,\d+ bytes(.|\n)*small: \d,\d+ bytes",
    "segmentation": r"mask \(96, 128, 1\) with classes \[ *0 +\d +255\]",
    "views": r"views \[\(\d+, \d+, 3\)(.|\n)*montage \(96, 96, 3\)",
    "preprocess": "edges 2 float32",
    "signals": r"label 2 features \(64,\)",
    "detection": r"boxes \(1, 4\)",
    "splits": "in test, 0 in both",
}


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, PIPELINES / script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run("sample.py", (folder := tmp_path_factory.mktemp("demo")) / "images")
    return folder


@pytest.mark.long
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in PIPELINES.glob("*.py")} - {"sample", "practice"})
)
def test_an_example_runs(folder, name):
    assert re.search(EXAMPLES[name], run(f"{name}.py", folder))


def test_the_nightly_config_builds_from_any_folder_and_then_rests(folder):
    config = shutil.copy(PIPELINES / "scheduled/nightly.toml", folder)
    reports = [
        json.loads(command("build", "--config", config, "--json", cwd="/").stdout) for _ in "12"
    ]
    assert [(it["status"], it["path"]) for it in reports] == [
        (status, str(folder / "dataset/v000001")) for status in ("published", "unchanged")
    ]
    assert set(reports[0]["splits"]) == {"train", "validation"}


def test_the_schedulers_commands_parse():
    scheduled = PIPELINES / "scheduled"
    commands = []
    for job in yaml.safe_load_all((scheduled / "cronjob.yaml").read_text()):
        pod = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        commands += [it["command"][1:] for it in pod.get("initContainers", []) + pod["containers"]]
    for name in ("crontab", "beam-tfrec.service", "beam-tfrec-validate.service"):
        commands += map(
            str.split, re.findall(r"bin/beam-tfrec ([^&\n]+)", (scheduled / name).read_text())
        )
    assert [(it.command, it.beam_flags) for it in map(parse, commands)] == [
        ("build", []),
        ("prune", []),
        ("validate", []),
    ] * 3


def test_the_dataflow_script_passes_options_whole_to_the_launcher(tmp_path):
    """With stand-ins for docker and gcloud that only note their arguments."""
    for tool in ("docker", "gcloud"):
        (tmp_path / tool).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/{tool}.log\n')
        (tmp_path / tool).chmod(0o755)
    settings = {
        "PROJECT": "p",
        "REGION": "r",
        "BUCKET": "gs://b",
        "IMAGE": "i",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
    }
    arguments = shlex.split(
        "'train=gs://b/a.csv test=gs://b/b.csv' gs://b/out --keep-columns 'a b,c:int'"
    )
    subprocess.run(
        [PIPELINES / "dataflow/launch.sh", *arguments], env=os.environ | settings, check=True
    )
    parameters = (
        (tmp_path / "gcloud.log").read_text().splitlines()[-1].removeprefix("^~^").split("~")
    )
    declared = json.loads((PIPELINES / "dataflow/metadata.json").read_text())["parameters"]
    assert {it.partition("=")[0] for it in parameters} - {it["name"] for it in declared} == {
        "sdk_container_image"
    }
    to_command = runpy.run_path(str(PIPELINES / "dataflow/launcher.py"))["to_command"]
    parsed = parse(to_command([f"--{it}" for it in parameters]))
    assert parsed.operands == ["train=gs://b/a.csv", "test=gs://b/b.csv"]
    assert [it.name for it in Options.parse(parsed.build_options).columns.keep_columns] == [
        "a b",
        "c",
    ]
