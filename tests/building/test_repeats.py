"""A runner may run any step twice: late, beside its twin, or after the job has ended."""

import copy
import functools
import random
from contextlib import suppress

import pytest

from beam_tfrec import DataError, RunError, open_dataset, storage, versions
from beam_tfrec.building import state
from beam_tfrec.building.derived import costly, samples
from beam_tfrec.building.plan import shard_plan
from beam_tfrec.building.publish import commit, decision
from beam_tfrec.building.write import downloads, shard
from beam_tfrec.dataset.upkeep import assigned_splits
from beam_tfrec.dataset.upkeep.lock import is_held
from beam_tfrec.storage import files
from beam_tfrec.transforms import derived, job_steps
from tests.support.data import Photos, build, digests, noise, put, validate
from tests.support.small_tasks import in_small_tasks
from tests.support.web import web_site

# All that write. The other steps only compute, so a repeat of one changes nothing.
STEPS = [
    (state, "open_build"),
    (downloads, "download_for"),
    (assigned_splits, "save"),
    (derived, "_make_records"),
    (samples, "measure"),
    (costly, "with_records_made"),
    (shard_plan, "make_plan"),
    (shard, "build_shard"),
    (decision, "decide"),
    (job_steps, "verify_shard"),
    (commit, "publish"),
]
OF_SMALL_TASKS = {"measure", "with_records_made"}
# These change what they are given.
TAKE_COPIES = ("open_build", "download_for")
CHANGES = ("create", "write", "delete")


class Repeater:
    """Before each step it runs every earlier one again, and at random writes, a twin too."""

    def __init__(self, monkeypatch, seed):
        self.calls, self.repeated, self._is_repeating = [], set(), False
        self._random = random.Random(seed)
        for module, name in STEPS:
            monkeypatch.setattr(module, name, self._recording(getattr(module, name)))
        monkeypatch.setattr(files, "_attempt", self._interrupted(files._attempt))

    def _recording(self, step):
        # Under the name of the step, the graph refers to this function and does not copy it.
        @functools.wraps(step)
        def recorded(*given):
            given = [
                list(it) if hasattr(it, "__iter__") and "beam." in str(type(it)) else it
                for it in given
            ]
            kept = copy.deepcopy(given) if step.__name__ in TAKE_COPIES else given
            self.repeat(self.calls)
            self.calls.append((step, kept))
            outcome = step(*given)
            # The runner may keep the output of either attempt.
            return self._random.choice([outcome, *self.repeat(self.calls[-1:])])

        return recorded

    def _interrupted(self, attempt):
        def interrupted(verb, path, *rest):
            if verb in CHANGES and not path.endswith("/lock") and self._random.random() < 0.15:
                self.repeat(self._random.sample(self.calls[:-1], min(1, len(self.calls[:-1]))))
            return attempt(verb, path, *rest)

        return interrupted

    def repeat(self, calls):
        outcomes = []
        if not self._is_repeating:
            self._is_repeating = True
            for step, given in calls:
                # An attempt that fails does no harm, since another has succeeded.
                with suppress(RunError, DataError, FileNotFoundError):
                    needs_copy = step.__name__ in TAKE_COPIES
                    outcomes.append(step(*(copy.deepcopy(given) if needs_copy else given)))
                    self.repeated.add(step.__name__)
            self._is_repeating = False
        return outcomes


def contents(out):
    return {path: storage.stat(path).size for path in storage.walk(str(out))}


def nights(photos, out, repeater, records_per_row=1, **options):
    for night, rows in enumerate((4, 4, 5), 1):
        photos.rows[rows:] = []
        while len(photos.rows) < rows:
            photos.add()
        report = build(photos.manifest, out, num_shards=2, **options)
        assert report.status == ("unchanged" if night == 2 else "published")
        assert report.records == rows * records_per_row
        before = contents(out)
        repeater.repeat(repeater.calls)
        assert contents(out) == before
        assert not is_held(str(out))
        assert len(list(open_dataset(out).split("train"))) == rows * records_per_row
        # One step of this night stays, to come during the next.
        repeater.calls[:] = repeater._random.sample(repeater.calls, 1)
    assert [validate(it.path).ok for it in versions(out)] == [True, True]


@pytest.mark.parametrize("seed", range(3))
def test_every_step_may_be_repeated_at_every_later_point(tmp_path, out, monkeypatch, seed):
    nights(Photos(tmp_path, 4), out, repeater := Repeater(monkeypatch, seed))
    assert repeater.repeated == {name for _, name in STEPS} - {"_make_records", *OF_SMALL_TASKS}


class Squares(Photos):
    def redraw(self, name):
        self._drawn += 1
        put(self.folder / name, noise(self._drawn, 16, 16))


@pytest.mark.parametrize("seed", range(2))
def test_the_same_with_tiles(tmp_path, out, monkeypatch, seed):
    squares, repeater = Squares(tmp_path, 4), Repeater(monkeypatch, seed)
    nights(squares, out, repeater, records_per_row=2, tile="8x16")
    assert repeater.repeated == {name for _, name in STEPS} - OF_SMALL_TASKS
    monkeypatch.undo()
    build(squares.manifest, tmp_path / "clean", num_shards=2, tile="8x16")
    assert digests(out) == digests(tmp_path / "clean")


@pytest.mark.parametrize("stages_samples", [False, True])
def test_the_same_with_small_tasks(tmp_path, out, monkeypatch, stages_samples):
    photos, repeater = Photos(tmp_path, 4), Repeater(monkeypatch, 0)
    with in_small_tasks(stages_samples=stages_samples):
        nights(photos, out, repeater)
    assert repeater.repeated >= OF_SMALL_TASKS
    monkeypatch.undo()
    build(photos.manifest, tmp_path / "clean", num_shards=2)
    assert digests(out) == digests(tmp_path / "clean")


def test_the_same_with_downloads_and_dealt_splits(tmp_path, out, monkeypatch):
    photos = Photos(tmp_path, 5)
    with web_site() as site:
        site.pages = {f"/{it['path']}": (tmp_path / it["path"]).read_bytes() for it in photos.rows}
        photos.add = functools.partial(photos.rows.append, photos.rows.pop())
        options = {"image_root": site.url, "allow_private_urls": True, "stratify": True}
        nights(photos, out, Repeater(monkeypatch, 0), splits="train=1", **options)


def test_the_same_in_a_bucket(tmp_path, s3, monkeypatch):
    nights(Photos(tmp_path, 4), f"{s3}/out", Repeater(monkeypatch, 0))


@pytest.mark.parametrize("step", ["open_build", "build_shard", "verify_shard", "publish"])
def test_a_twin_that_runs_in_the_middle_of_its_step(tmp_path, monkeypatch, step):
    module = next(module for module, name in STEPS if name == step)
    plain, attempt, photos = getattr(module, step), files._attempt, Photos(tmp_path, 2)
    for at in random.Random(0).sample(range(1, 9), 3):
        changes, running = [], []

        @functools.wraps(plain)
        def twinned(*given, running=running):
            given = [list(it) if "beam." in str(type(it)) else it for it in given]
            running[:] = [copy.deepcopy(given) if step == "open_build" else given]
            try:
                return plain(*given)
            except RunError:
                # The twin has finished first. A runner would try once more.
                return plain(*given)
            finally:
                running.clear()

        def interrupted(verb, path, *rest, at=at, changes=changes, running=running):
            changes += [path] if running and verb in CHANGES else []
            if running and len(changes) == (at if step == "publish" else at % 2 + 1):
                plain(*running.pop())
            return attempt(verb, path, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(module, step, twinned)
            patch.setattr(files, "_attempt", interrupted)
            assert build(photos.manifest, tmp_path / str(at)).version == "v000001"
        assert validate(tmp_path / str(at)).records == 2
        assert not is_held(str(tmp_path / str(at)))


@pytest.mark.parametrize(
    "name", ["train-00000-of-00001.tfrecord", "meta/index/train-00000-of-00001.idx"]
)
def test_publishing_confirms_that_every_file_is_there(tmp_path, out, monkeypatch, name):
    plain = commit.publish

    def after_a_loss(*given):
        (out / "v000001" / name).unlink()
        return plain(*given)

    monkeypatch.setattr(commit, "publish", after_a_loss)
    with pytest.raises(DataError, match="disappeared after it was written"):
        build(Photos(tmp_path, 2).manifest, out)
    assert not (out / "CURRENT").exists()
