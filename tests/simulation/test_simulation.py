"""Seeded lives of a dataset. `make test-simulation` runs many more."""

import os
import re
import subprocess
import sys

import pytest

from tests.simulation.sabotages import SABOTAGES
from tests.support.data import ROOT

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="the disk is watched through /proc"),
]

# Between them, these lives have labels, boxes, each kind of mask, and videos.
QUICK_SEEDS = [3, 6, 12, 14]
SEEDS = sorted({*QUICK_SEEDS, *range(int(os.environ.get("BEAM_TFREC_SIMULATIONS", 0)))})


def live(folder, seed, steps, *sabotage):
    words = [sys.executable, "-m", "tests.simulation.world", folder, str(seed), str(steps)]
    return subprocess.run(
        [*words, *sabotage], capture_output=True, text=True, cwd=ROOT, timeout=600
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_dataset_agrees_with_its_model_after_every_step(tmp_path, seed):
    done = live(tmp_path, seed, 30)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    if seed in QUICK_SEEDS:
        versions = int(done.stdout.split()[-2])
        assert versions > 1


@pytest.mark.parametrize("name", SABOTAGES)
def test_it_notices_a_fault_that_is_put_in(tmp_path, name):
    """The life ends as soon as it has noticed."""
    done = live(tmp_path, 0, 100, name)
    assert done.returncode == 1
    assert re.search(SABOTAGES[name].symptom, done.stderr.splitlines()[-1]), done.stderr
