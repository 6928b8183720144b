import threading

import pytest

from beam_tfrec import parallel
from beam_tfrec.building.write import shard_contents
from beam_tfrec.runners.cores import CoreShare
from tests.support.data import build, noise, put


def test_a_worker_sees_the_cores_that_others_have_left(tmp_path):
    launchers, workers = CoreShare(str(tmp_path)), CoreShare(str(tmp_path))
    seen = [workers.get()]
    for size, busy in ((8, 20), (8, 8), (8, 3), (8, 1), (1000, 1)):
        launchers.divide(size, busy)
        seen.append(workers.get())
    assert seen == [1, 1, 1, 3, 8, 255]


def test_a_map_takes_to_threads_only_while_cores_are_spare(monkeypatch):
    done = []
    monkeypatch.setattr(parallel, "cores_at_hand", lambda: 2 if 100 <= len(done) < 200 else 1)
    for result in parallel.map_on_spare_cores(lambda it: (it, threading.get_ident()), range(400)):
        done.append(result)
    assert [number for number, _ in done] == list(range(400))
    elsewhere = {number for number, thread in done if thread != threading.get_ident()}
    assert set(range(130, 200)) <= elsewhere <= set(range(100, 260))


@pytest.mark.parametrize(
    ("side", "resize", "uses_threads"),
    [(8, "stretch:8x8", False), (128, "stretch:8x8", True), (8, "stretch:128x128", True)],
)
def test_spare_cores_help_unless_files_and_records_are_both_tiny(
    tmp_path, out, monkeypatch, side, resize, uses_threads
):
    folder = tmp_path / "images"
    for number in range(4):
        put(folder / f"{number}.png", noise(number, side, side))
    threads, decode = set(), shard_contents._decode
    monkeypatch.setattr(parallel, "cores_at_hand", lambda: 2)
    monkeypatch.setattr(
        shard_contents, "_decode", lambda *it: threads.add(threading.get_ident()) or decode(*it)
    )
    assert build(folder, out, resize=resize).records == 4
    assert (threads != {threading.get_ident()}) == uses_threads
