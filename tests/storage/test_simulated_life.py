"""The simulation of `tests/simulation`, with the dataset in a bucket behind the proxy."""

import itertools
import os
import random

import pytest

from tests.simulation.bucket import SPEED_UP
from tests.simulation.test_simulation import live
from tests.support import proxy

PASSING_FAULTS = [
    *(429, 500, 503, proxy.DROP, proxy.LOST_ANSWER, proxy.EXPIRED),
    # These apply to few of the requests.
    *[proxy.CONFLICT, proxy.CORRUPT] * 4,
]
QUICK_LIVES = [("minio", 6), ("fake_gcs", 14)]
MORE_SEEDS = range(int(os.environ.get("BEAM_TFREC_SIMULATIONS", 0)))
LIVES = sorted({*QUICK_LIVES, *itertools.product(["minio", "fake_gcs", "azurite"], MORE_SEEDS)})


@pytest.mark.stores
@pytest.mark.parametrize(("store", "seed"), LIVES, indirect=["store"])
def test_a_dataset_in_a_bucket_agrees_with_its_model(store, seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    store.fault = lambda *_: chance.choice(PASSING_FAULTS) if chance.random() < 0.05 else None
    store.seconds_between_writes = 1 / SPEED_UP
    monkeypatch.setenv("BEAM_TFREC_SIMULATED_BUCKET", store.root)
    done = live(tmp_path, seed, 20)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    if (store.server, seed) in QUICK_LIVES:
        versions = int(done.stdout.split()[-2])
        assert versions > 1
        assert {proxy.CORRUPT, proxy.LOST_ANSWER, proxy.EXPIRED} <= set(store.faults_met)
