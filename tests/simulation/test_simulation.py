"""Seeded lives of a dataset. `make test-simulation` runs many more."""

import os
import subprocess
import sys

import pytest

from tests.support.data import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk is watched through /proc")

# In the life of seed 13, the power goes during a prune.
SEEDS = sorted({13, *range(int(os.environ.get("BEAM_TFREC_SIMULATIONS", 3)))})


def live(folder, seed, *sabotage):
    words = [sys.executable, "-m", "tests.simulation.world", folder, str(seed), "60", *sabotage]
    return subprocess.run(words, capture_output=True, text=True, cwd=ROOT, timeout=600)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dataset_agrees_with_its_model_after_every_step(tmp_path, seed):
    done = live(tmp_path, seed)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    assert int(done.stdout.split()[-2]) > 1


@pytest.mark.parametrize(
    ("sabotage", "symptom"),
    [
        ("no fsync of files", "AssertionError"),
        ("no fsync of folders", "AssertionError"),
        ("a frozen stamp", "stale pixels|left other records"),
    ],
)
def test_it_notices_a_fault_that_is_put_in(tmp_path, sabotage, symptom):
    done = live(tmp_path, 0, sabotage)
    assert done.returncode == 1
    assert any(it in done.stderr.splitlines()[-1] for it in symptom.split("|")), done.stderr
