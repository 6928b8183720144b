"""PyTorch's batches are TensorFlow's, on any number of ranks and workers, and resume exactly."""

import copy
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from beam_tfrec import DataError, UsageError, mix, open_dataset
from tests.support import kinds
from tests.support.data import Photos, build, flip, put, python, shards
from tests.support.numbered import numbered, numbers

PICTURES = ("image", "views", "frames", "copy", "")
pytestmark = [pytest.mark.readers, pytest.mark.filterwarnings("ignore:This DataLoader will")]


@pytest.fixture(scope="module")
def loader():
    from torch.utils.data import DataLoader

    return lambda batches, workers, **more: DataLoader(batches, None, num_workers=workers, **more)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("torch"), [0, 1, 2] * 11, num_shards=3).split("train")


def drawn(batches):
    return [batch["features"][:, 0].int().tolist() for batch in batches]


def assert_alike(ours, theirs, name=""):
    """Resized images may differ by a level."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for name in ours:
            assert_alike(ours[name], theirs[name], name)
    elif isinstance(ours, list | tuple):
        parts = list(theirs)
        assert len(ours) == len(parts), name
        for one, other in zip(ours, parts, strict=True):
            assert_alike(one, other, name)
    elif isinstance(ours, str):
        assert ours == theirs.numpy().decode()
    else:
        theirs = (theirs.to_tensor() if hasattr(theirs, "to_tensor") else theirs).numpy()
        assert ours.numpy().dtype == theirs.dtype, name
        assert ours.shape == theirs.shape or ours.numel() == theirs.size == 0, name
        slack = 1e-4 if ours.is_floating_point() else name in PICTURES
        assert np.allclose(ours.numpy().ravel().astype(float), theirs.ravel(), 0, slack), name


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_kind_comes_as_to_tf_gives_it(tf, dataset_of, kind):
    split = open_dataset(dataset_of(kind)).split("train")
    asked = [{}, {"batch_size": 3}, {"batch_size": 3, "ragged": False}]
    if split[0].keys() & {"image", "views", "frames"}:
        asked += [
            {"batch_size": 3, "fit": "random_crop", "size": (7, 12), "shuffle": True},
            {"batch_size": 3, "fit": "center_crop", "ragged": False},
            {"fit": "pad", "size": (9, 30)},
            {"batch_size": 3, "size": (5, 16)},
        ]
    if split[0].keys() & {"label", "mask"}:
        asked.append({"batch_size": 3, "supervised": True})
    for options in asked:
        for ours, theirs in zip(split.to_torch(**options), split.to_tf(**options), strict=True):
            if isinstance(ours, dict) and options.get("ragged") is False:
                # Only TensorFlow pads lists of text.
                ours.pop("label_text", None), theirs.pop("label_text", None)
                assert not any(
                    isinstance(ours[it], list)
                    for it in ours
                    if "key" not in it and "meta" not in it
                )
            assert_alike(ours, theirs)
            if isinstance(ours, dict) and "batch_size" in options:
                is_ragged = {it for it in theirs if isinstance(theirs[it], tf.RaggedTensor)}
                assert all(isinstance(ours[it], list) for it in is_ragged)


def test_a_mix_with_a_missing_mask_comes_as_to_tf_gives_it(tf, dataset_of, tmp_path, out):
    manifest = kinds.masks(tmp_path)
    put(manifest, manifest.read_text().replace("mask1.png", ""))
    build(manifest, out, mask_column="mask", image_encoding="png")
    both = mix([open_dataset(it).split("train") for it in (dataset_of("masks"), out)], [1, 2])
    options = {"batch_size": 4, "shuffle": True, "fit": "random_crop"}
    assert_alike(list(both.to_torch(**options)), both.to_tf(**options))


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_each_pass_is_the_next_epoch_whatever_the_workers(split, loader, workers):
    batches = split.to_torch(batch_size=4, shuffle=True, worker=1, workers=2)
    persistent = loader(batches, workers, persistent_workers=workers > 0)

    def assert_is_epoch(source, epoch):
        found = drawn(source)
        assert list(map(len, found)) == [4, 4, 4, 4, 1]
        assert list(itertools.chain(*found)) == numbers(
            split.stream(1, 2, shuffle=True, epoch=epoch)
        )
        assert (len(source), batches.epoch) == (5, epoch + 1)

    for epoch, source in enumerate([loader(batches, workers), batches, persistent, persistent]):
        assert_is_epoch(source, epoch)
    batches.set_epoch(9)
    assert_is_epoch(persistent, 9)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shuffle", [True, False])
def test_it_resumes_after_every_step(split, loader, workers, shuffle):
    options = {"batch_size": 8, "shuffle": shuffle}
    whole = split.to_torch(**options)
    first, second = drawn(whole), drawn(whole)
    for steps in range(len(first) + 1):
        stopped, resumed = split.to_torch(**options), split.to_torch(**options)
        assert drawn(itertools.islice(loader(stopped, workers), steps)) == first[:steps]
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        resumed.set_epoch(0)
        source = loader(resumed, 2 - workers)
        assert (drawn(source), drawn(source)) == (first[steps:], second)
        assert resumed.state_dict().items() >= {"epoch": 2, "start": 0}.items()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [1, 3, 6])
def test_torchdatas_loader_saves_and_restores_it(split, workers, steps):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def stateful():
        batches = split.to_torch(batch_size=8, shuffle=True)
        return StatefulDataLoader(batches, None, num_workers=workers)

    whole, stopped, resumed = stateful(), stateful(), stateful()
    wanted = drawn(whole) + drawn(whole) + drawn(whole)
    drawn(stopped)
    done = 5 + len(drawn(itertools.islice(stopped, steps)))
    resumed.load_state_dict(stopped.state_dict())
    found = drawn(resumed) + drawn(resumed)
    assert found[: 15 - done] == wanted[done:]


def epoch_of(split, epoch, start=0):
    return numbers(split.stream(shuffle=True, epoch=epoch, start=start))


def flat(batches):
    return list(itertools.chain(*drawn(batches)))


def test_a_state_from_an_epochs_last_batch_goes_on_with_the_next_epoch(split):
    stopped, resumed = (split.to_torch(batch_size=8, shuffle=True) for _ in range(2))
    drawn(itertools.islice(stopped, len(stopped)))
    resumed.load_state_dict(stopped.state_dict())
    assert (resumed.epoch, flat(resumed)) == (1, epoch_of(split, 1))


def start_late(worker):
    time.sleep(0.5 * worker)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_look_loses_nothing_though_a_worker_starts_late(split, loader, workers, persistent):
    batches = split.to_torch(batch_size=4, shuffle=True)
    batches.load_state_dict(batches.state_dict() | {"epoch": 2, "start": 20})
    late = {"worker_init_fn": start_late} if persistent else {}
    source = loader(batches, workers, persistent_workers=persistent, **late)
    next(iter(source)), iter(source), next(iter(source))
    assert flat(source) == epoch_of(split, 2, 20)
    next(iter(source))
    assert flat(source) == epoch_of(split, 3)
    assert flat(itertools.islice(source, 2)) == epoch_of(split, 4)[:8]
    assert flat(source) == epoch_of(split, 5)


def place_of(batches):
    state = batches.state_dict()
    return state["epoch"], state["start"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_look_does_not_move_the_state(split, loader, workers):
    batches = split.to_torch(batch_size=4, shuffle=True)
    source = loader(batches, workers)
    for step, _ in enumerate(source, 1):
        if step == 2:
            next(iter(source))
        if step == 4:
            kept = iter(source)
            next(kept), next(kept)
        else:
            assert place_of(batches) == (0, min(4 * step, len(split)))
    del kept
    batches.set_epoch(1)
    assert flat(source) == epoch_of(split, 1)
    next(iter(source))
    assert place_of(batches) == (2, 0)


def test_a_look_through_a_loader_that_batches_loses_nothing(split):
    from torch.utils.data import DataLoader

    source = DataLoader(split.to_torch(shuffle=True, start=20), batch_size=4, collate_fn=list)
    next(iter(source))
    assert numbers(itertools.chain.from_iterable(source)) == epoch_of(split, 0, 20)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_epoch_may_be_set_after_the_workers_have_begun(split, loader, persistent):
    batches = split.to_torch(batch_size=4, shuffle=True)
    source = loader(batches, 2, persistent_workers=persistent)
    for epoch in range(2):
        begun = iter(source)
        batches.set_epoch(epoch)
        first = [next(begun), next(begun)]
        assert place_of(batches) == (epoch, 8)
        assert flat([*first, *iter(begun.__next__, None)]) == epoch_of(split, epoch)


def test_the_state_is_that_of_a_pass_that_began_before_a_load(split, loader):
    batches = split.to_torch(batch_size=4, shuffle=True)
    begun = iter(loader(batches, 2))
    batches.load_state_dict(batches.state_dict() | {"start": 20})
    next(begun), next(begun)
    assert place_of(batches) == (0, 8)


def test_a_stop_iteration_in_a_transform_is_not_the_epochs_end(split):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(split.to_torch(batch_size=4, transform=lambda _: next(iter(()))))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_dataset_that_wraps_it_gets_each_epoch_in_turn(split, loader, persistent):
    from torch.utils.data import ChainDataset

    batches, bystander = (split.to_torch(batch_size=4, shuffle=True) for _ in range(2))
    source = loader(ChainDataset([batches]), 2, persistent_workers=persistent)
    next(iter(source))
    assert [flat(source) for _ in range(3)] == [epoch_of(split, epoch) for epoch in range(3)]
    assert (batches.epoch, bystander.epoch) == (3, 0)


def test_a_wrapper_may_go_through_epochs_or_set_them_in_the_worker(split, loader):
    from torch.utils.data import IterableDataset

    batches = split.to_torch(batch_size=4, shuffle=True)

    class Wrapper(IterableDataset):
        def __iter__(self):
            yield from batches
            yield from batches
            batches.set_epoch(7)
            yield from batches

    assert flat(loader(Wrapper(), 1)) == [n for epoch in (0, 1, 7) for n in epoch_of(split, epoch)]
    assert batches.epoch == 8


def test_workers_that_cannot_be_followed_refuse(split, loader, monkeypatch):
    """As under a PyTorch whose private names are others."""
    monkeypatch.setattr("beam_tfrec.dataset.read.torch_internals._NEEDED", {"_renamed"})
    with pytest.raises(UsageError, match="cannot follow this loader's workers"):
        list(loader(split.to_torch(batch_size=4), 1))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [1, 4, 5])
def test_a_loader_that_accelerate_prepared_for_one_process_resumes(split, loader, workers, steps):
    from accelerate import Accelerator

    def prepared():
        options = {"batch_size": 8, "shuffle": True, "epoch": 2}
        batches = split.to_torch(**options, transform=lambda it: {"features": it["features"]})
        return batches, Accelerator(cpu=True).prepare(loader(batches, workers))

    (stopped, source), (resumed, other) = prepared(), prepared()
    before = flat(itertools.islice(source, steps))
    resumed.load_state_dict(stopped.state_dict())
    source.end()
    if steps != 4:
        # With one batch left, a look is the whole pass.
        next(iter(other))
    after = [number for _ in range(resumed.epoch, 4) for number in flat(other)]
    other.end()
    assert before + after == epoch_of(split, 2) + epoch_of(split, 3)


def test_a_state_that_cannot_be_known_or_does_not_fit_is_refused(split):
    from torch.utils.data import DataLoader

    records = split.to_torch(shuffle=True)
    state = records.state_dict()
    with pytest.raises(UsageError, match="a different order of records"):
        split.to_torch(shuffle=True, seed=1).load_state_dict(state)
    next(iter(DataLoader(records, batch_size=4, num_workers=2)))
    with pytest.raises(UsageError, match="cannot tell how many"):
        records.state_dict()


def test_a_batch_that_is_kept_is_never_written_over(photos, out, loader):
    """These are large enough for a worker to use its shared memory again."""
    build(photos.manifest, out)
    options = {"batch_size": 1, "size": (600, 600), "supervised": True}
    batches = open_dataset(out).split("train").to_torch(**options)
    wanted, kept, files = [images for images, _ in batches], {}, set()
    for number, (images, _) in enumerate(loader(batches, 1)):
        assert images.equal(wanted[number])
        files.add(os.fstat(images.untyped_storage()._get_shared_fd()).st_ino)
        if number % 4 == 0:
            kept[number] = images.numpy()[0]
    assert all(np.array_equal(image, wanted[number][0]) for number, image in kept.items())
    assert len(files) < len(wanted) or sys.platform != "linux"


def test_a_copy_counts_its_own_epochs(split):
    batches = split.to_torch(batch_size=8, shuffle=True, epoch=4)
    copies = [copy.deepcopy(batches), pickle.loads(pickle.dumps(batches))]
    assert [drawn(it) for it in copies] == [drawn(batches)] * 2


def test_mistakes_are_named_before_any_worker_starts(split):
    for options, message in [
        ({"workers": 4}, "num_workers=4"),
        ({"worker": 1}, "needs workers="),
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"target": "lable"}, 'Did you mean "label"'),
    ]:
        with pytest.raises(UsageError, match=message):
            split.to_torch(**options)


def test_damage_in_a_worker_is_a_data_error(dataset_of, out, loader):
    shutil.copytree(dataset_of("raw"), out, symlinks=True)
    flip(shards(out)[1], 50)
    with pytest.raises(DataError, match="CRC"):
        list(loader(open_dataset(out).split("train").to_torch(batch_size=2), 2))


def test_it_needs_neither_tensorflow_nor_beam(dataset_of):
    code = """
import sys
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None
import beam_tfrec
split = beam_tfrec.open_dataset(sys.argv[1]).split("train")
print(*next(iter(split.to_torch(batch_size=4, size=(5, 6), supervised=True)))[0].shape)
"""
    assert python(code, dataset_of("raw")) == "4 5 6 3\n"


TRAINER = """
import json, os, sys
import torch, torch.distributed as dist
import beam_tfrec

def main(folder, name, rank, ranks, stop, context):
    rank, ranks, checkpoint = int(rank), int(ranks), f"{folder}/{name}.pt"
    train = beam_tfrec.open_dataset(f"{folder}/out").split("train")
    # Before there is a process group, and with no RANK in the environment.
    batches = train.to_torch(batch_size=8 // ranks, shuffle=True, fit="random_crop", size=(6, 6))
    dist.init_process_group("gloo", f"file://{folder}/{name}-{stop}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(108, 2))
    optimizer, keys = torch.optim.SGD(model.parameters(), 0.05), []
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        batches.load_state_dict(saved["batches"])
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=2 if context == "fork" else 1, multiprocessing_context=context,
        persistent_workers=True,
    )
    epochs = (batch for _ in range(batches.epoch, 2) for batch in loader)
    for step, batch in enumerate(epochs, 1):
        optimizer.zero_grad()
        scores = model(batch["image"].flatten(1) / 255)
        torch.nn.functional.cross_entropy(scores, batch["label"]).backward()
        optimizer.step()
        keys.append(batch["key"])
        if step == int(stop):
            break
    dist.destroy_process_group()
    if rank == 0:
        torch.save({"model": model.state_dict(), "batches": batches.state_dict()}, checkpoint)
    print(json.dumps({"keys": keys, "weights": model.module.weight.tolist()}))

if __name__ == "__main__":
    main(*sys.argv[1:])
"""


def test_two_ranks_that_stop_in_mid_epoch_end_with_the_same_model(tmp_path, out):
    build(Photos(tmp_path, 34).manifest, out, num_shards=3)
    script = put(tmp_path / "train.py", TRAINER)

    def train(name, ranks, stop=0, context="fork"):
        processes = [
            subprocess.Popen(
                [sys.executable, *map(str, (script, tmp_path, name, rank, ranks, stop, context))],
                stdout=subprocess.PIPE,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
            for rank in range(ranks)
        ]
        try:
            printed = [it.communicate(timeout=200)[0] for it in processes]
        finally:
            for process in processes:
                process.kill()
        results = [json.loads(it.splitlines()[-1]) for it in printed]
        steps = zip(*(it["keys"] for it in results), strict=True)
        return [sorted(itertools.chain(*step)) for step in steps], results[0]["weights"]

    steps, weights = train("whole", 2)
    assert len(steps) == 10
    assert len({key for step in steps[:5] for key in step}) == 34
    before, early_weights = train("stopped", 2, stop=3)
    shutil.copy(tmp_path / "stopped.pt", tmp_path / "alone.pt")
    assert not np.allclose(early_weights, weights, atol=1e-3)
    for after, final in (train("stopped", 2, context="spawn"), train("alone", 1)):
        assert before + after == steps
        assert np.allclose(final, weights, atol=1e-5)
