"""Real trainers on two ranks get every record once in an epoch, and resume where they stopped."""

import itertools
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.data import ROOT, Photos, build
from tests.support.numbered import numbered, numbers

pytestmark = pytest.mark.readers
RECORDS, STEPS_IN_AN_EPOCH = 46, 6
MID_EPOCH, END_OF_EPOCH = STEPS_IN_AN_EPOCH + 2, 2 * STEPS_IN_AN_EPOCH
WORKERS = {
    "none": {},
    "fork": {"context": "fork"},
    "persistent-fork": {"context": "fork", "persistent": True},
    "persistent-forkserver": {"context": "forkserver", "persistent": True},
}


@pytest.fixture
def split(tmp_path):
    return numbered(tmp_path, [0, 1] * (RECORDS // 2), num_shards=3).split("train")


def last_lines(command_of, folder, environments):
    """Runs a process in each environment, all at once."""
    processes = []
    with ExitStack() as stack:
        for rank, environment in enumerate(environments):
            printed, errors = (
                stack.enter_context(open(folder / f"{name}{rank}", "w")) for name in ("out", "err")
            )
            process = subprocess.Popen(
                [sys.executable, *command_of(rank)],
                stdout=printed,
                stderr=errors,
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            )
            stack.callback(process.kill)
            processes.append(process)
        for rank, process in enumerate(processes):
            assert process.wait(600) == 0, (folder / f"err{rank}").read_text()[-4000:]
    return [(folder / f"out{rank}").read_text().splitlines()[-1] for rank in range(len(processes))]


def launch(script, library, folder, runs, environments=({}, {})):
    """For each run, what each rank has printed of it."""
    program = Path(__file__).parent / "trainers" / script
    lines = last_lines(
        lambda rank: [program, library, folder, str(rank), json.dumps(runs)], folder, environments
    )
    return list(zip(*map(json.loads, lines), strict=True))


def stops_and_resumes(**saving):
    """Pairs of runs. `saving` has what each stop needs for there to be a checkpoint."""
    runs = []
    for (name, workers), stop in itertools.product(WORKERS.items(), (MID_EPOCH, END_OF_EPOCH)):
        run = {"name": f"{name}-{stop}", **workers}
        runs += [run | {"stop": stop} | (saving if stop == MID_EPOCH else {}), run]
    # Spawned workers are slow to start, so only the run that resumes has them.
    spawned = {"name": "spawn", "context": "spawn", "persistent": True}
    return [*runs, {"name": "spawn", "stop": MID_EPOCH} | saving, spawned]


def assert_no_record_is_lost(split, runs, results):
    """Each pair of runs together has three whole epochs, each in its own order."""
    orders = [numbers(split.stream(shuffle=True, epoch=epoch)) for epoch in range(3)]
    for run, stopped, resumed in zip(runs[::2], results[::2], results[1::2], strict=True):
        assert [len(steps) for steps in stopped] == [run["stop"]] * 2, run
        ranks = [before + after for before, after in zip(stopped, resumed, strict=True)]
        epochs = [[], [], []]
        for (epoch, one), (_, other) in zip(*ranks, strict=True):
            epochs[epoch].append(sorted(one + other))
        for steps, order in zip(epochs, orders, strict=True):
            assert sorted(itertools.chain(*steps)) == list(range(RECORDS)), run
            assert steps == [sorted(order[at : at + 8]) for at in range(0, RECORDS, 8)], run


def test_plain_ddp_of_which_one_rank_looks_at_a_batch(split, tmp_path):
    runs = stops_and_resumes()
    assert_no_record_is_lost(split, runs, launch("torch_rank.py", "ddp", tmp_path, runs))


def test_accelerate(split, tmp_path):
    runs = stops_and_resumes()
    undivided = {"prepare": True, "options": {"worker": 0, "workers": 1}}
    for stop, workers in ((MID_EPOCH, "fork"), (END_OF_EPOCH, "none")):
        run = {"name": f"prepared-{stop}", **undivided, **WORKERS[workers]}
        runs += [run | {"stop": stop}, run]
    plain_calls = [{"name": "plain", "prepare": True, **WORKERS[it]} for it in ("none", "fork")]
    all_runs = [*plain_calls, *runs, {"wrap": True}]
    results = launch("torch_rank.py", "accelerate", tmp_path, all_runs)
    for (refusal,) in itertools.chain(*results[:2], results[-1]):
        assert "Do not pass the loader to prepare" in refusal
    assert_no_record_is_lost(split, runs, results[2:-1])


def test_lightning(split, tmp_path):
    runs = stops_and_resumes(every=MID_EPOCH)
    # Saved by the count of steps at an epoch's last; and with no DataLoader and no DataModule.
    for name, stop, options in [
        ("last-step", END_OF_EPOCH, {"every": END_OF_EPOCH, **WORKERS["fork"]}),
        ("bare-mid", MID_EPOCH, {"every": MID_EPOCH, "bare": True}),
        ("bare-end", END_OF_EPOCH, {"bare": True}),
    ]:
        runs += [{"name": name, "stop": stop} | options, {"name": name} | options]
    assert_no_record_is_lost(split, runs, launch("torch_rank.py", "lightning", tmp_path, runs))


def assert_keras_had(split, runs, results):
    for run, hosts in zip(runs, results, strict=True):
        found = [sorted(itertools.chain(*epoch)) for epoch in zip(*hosts, strict=True)]
        place = {"epoch": run.get("epoch", 0), "start": run.get("start", 0)}
        first = sorted(numbers(split.stream(shuffle=run.get("shuffle", False), **place)))
        assert found == [first] + [list(range(RECORDS))] * (run["epochs"] - 1), run


def two_hosts():
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0)), other.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{it.getsockname()[1]}" for it in (one, other)]}
    return [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})}
        for rank in (0, 1)
    ]


def test_the_guides_recipe_for_keras_on_two_hosts(tmp_path, out):
    build(Photos(tmp_path, 32).manifest, out)
    guide = (ROOT / "docs/guides/keras.md").read_text()
    (code,) = re.findall(r"^```py\n(.*?)^```", guide, re.S | re.M)
    ours, theirs = map(json.loads, last_lines(lambda _: ["-c", code], tmp_path, two_hosts()))
    assert len(ours) == 2
    assert ours == pytest.approx(theirs)


def test_keras_on_two_hosts(split, tmp_path):
    runs = [
        {"epochs": 2},
        {"epochs": 2, "shuffle": True},
        {"epochs": 1, "shuffle": True, "epoch": 1, "start": 16},
        {"epochs": 2, "shuffle": True, "workers": 2},
        {"epochs": 2, "shuffle": True, "workers": 2, "epoch": 2},
        {"epochs": 1, "shuffle": True, "workers": 2, "epoch": 1, "start": 16},
        {"epochs": 2, "shuffle": True, "workers": 2, "epoch": 1, "start": 16, "own_loop": True},
    ]
    results = launch("keras_rank.py", "hosts", tmp_path, runs, two_hosts())
    assert_keras_had(split, runs, results)
    for rank, epochs in enumerate(results[4]):
        assert epochs == [numbers(split.stream(rank, 2, shuffle=True, epoch=it)) for it in (2, 3)]


def test_keras_on_two_devices_though_it_looks_at_a_batch_first(split, tmp_path):
    runs = [
        {"epochs": 2},
        {"epochs": 3, "shuffle": True, "epoch": 1, "start": 8},
        {"epochs": 2, "shuffle": True, "epoch": 2},
    ]
    results = launch("keras_rank.py", "devices", tmp_path, runs, [{}])
    assert_keras_had(split, runs, results)
    first_step = results[2][0][0][:4]
    assert sorted(first_step) == sorted(numbers(split.stream(shuffle=True, epoch=2))[:4])
