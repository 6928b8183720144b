"""A model in the job: loaded once, run on fixed batches, and only on what is new."""

import json
import os

import numpy as np
import pytest

import beam_tfrec
from beam_tfrec import DataError, UsageError, open_dataset, storage
from beam_tfrec.building.plan import key_ranges
from tests.support.data import (
    Photos,
    build,
    command,
    noise,
    put,
    records,
    rejects,
    smooth,
    validate,
)

MODEL = """
import io, json, os
import numpy as np
from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, PredictionResult

HERE = os.path.dirname(__file__)


def log(event):
    with open(os.environ["MODEL_LOG"], "a") as file:
        print(json.dumps([os.getpid(), event]), file=file)


log("loaded")
WEIGHTS = np.load(os.path.join(HERE, "weights.npy"))


def embed(rows):
    log([row["key"] for row in rows])
    return [row | {"embedding": row["image"].mean((0, 1)) @ WEIGHTS} for row in rows]


def only_embed(rows):
    return [{"key": row["key"], "embedding": row["embedding"]} for row in embed(rows)]


def picky(rows):
    for row in rows:
        row["image"] += 1
        assert "002" not in row["key"], "no twos"
    return [row | {"score": 0.5} for row in reversed(embed(rows)) if row["label"] == "cat"]


class Handler(ModelHandler):
    def __init__(self, path):
        self._path = path

    def load_model(self):
        return np.load(self._path)

    def run_inference(self, batch, model, inference_args=None):
        return [PredictionResult(it, it.mean((0, 1)) @ model) for it in batch]


handler = Handler(os.environ["MODEL_WEIGHTS"])
wrapped = handler.with_preprocess_fn(lambda it: it * 2.0)
wrapped = wrapped.with_postprocess_fn(lambda it: it.inference + 1)
keyed = KeyedModelHandler(handler)


class Network:
    def __init__(self, path):
        from apache_beam.io.filesystems import FileSystems

        log("weights loaded")
        with FileSystems.open(path) as file:
            self._weights = np.load(io.BytesIO(file.read()))

    def predict(self, batch):
        log([0] * len(batch))
        return [it.mean((0, 1)) @ self._weights for it in batch]


class Large(ModelHandler):
    load_model = lambda self: Network(os.environ["MODEL_WEIGHTS"])
    run_inference = lambda self, batch, model, inference_args=None: model.predict(batch)
    batch_elements_kwargs = lambda self: {"max_batch_size": 2}
    share_model_across_processes = lambda self: True


large = Large()
renaming = lambda rows: [row | {"key": "x"} for row in rows]
nans = lambda rows: [it | {"z": np.where(["002" in it["key"]], np.nan, 1)} for it in rows]
infinite = lambda rows: [it | {"score": np.inf if "002" in it["key"] else 1.0} for it in rows]
uneven = lambda rows: [it | ({"z": np.ones(2)} if it["label"] == "cat" else {}) for it in rows]
keyless = lambda rows: [{"z": np.ones(2)} for it in rows]
doubling = lambda rows: rows + rows
arrays = lambda rows: np.zeros((len(rows), 2))
"""


class Model:
    def __init__(self, folder, monkeypatch):
        self.file, self._log = put(folder / "model.py", MODEL), folder / "log"
        monkeypatch.setenv("MODEL_LOG", str(self._log))
        monkeypatch.setenv("MODEL_WEIGHTS", str(folder / "weights.npy"))
        self.train(0)

    def train(self, seed):
        self.weights = np.random.default_rng(seed).random((3, 4))
        np.save(self.file.with_name("weights.npy"), self.weights)

    def events(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        return list(map(json.loads, lines))

    def batches(self):
        return [event for _, event in self.events() if event != "loaded"]

    def options(self, name="embed", **more):
        return {
            "batch_transform": f"{self.file}:{name}",
            "batch_size": 5,
            "code_version": "1",
        } | more


@pytest.fixture
def model(tmp_path, monkeypatch):
    return Model(tmp_path / "model", monkeypatch)


def assert_embedded(out, model, change=lambda it: it):
    for record in records(out).values():
        np.testing.assert_allclose(
            record["embedding"], change(record["image"].mean((0, 1)) @ model.weights)
        )


def test_each_worker_loads_it_once_and_every_batch_is_full(tmp_path, out, model):
    beam_tfrec.build(Photos(tmp_path, 43).manifest, out, workers=2, **model.options())
    events = model.events()
    loads = [process for process, event in events if event == "loaded"]
    assert len(loads) == len(set(loads)) <= 2 and os.getpid() not in loads
    assert [len(event) for _, event in events if event != "loaded"] == [5] * 9
    assert_embedded(out, model)
    assert len(records(out)) == 43 and validate(out, compare_sources=3).ok


@pytest.mark.parametrize("name", ["nans", "infinite"])
def test_nan_or_an_infinity_from_the_model_is_a_finding(photos, out, model, name):
    with pytest.raises(DataError, match=r"not_finite: .* for 1 record"):
        build(photos.manifest, out, fail_on="all", **model.options(name))


def test_a_night_runs_it_on_the_new_rows_and_on_a_few_others(tmp_path, out, model, monkeypatch):
    monkeypatch.setattr(key_ranges, "ROWS_IN_A_KEY_RANGE", 30)
    photos, seen = Photos(tmp_path / "photos", 100), []
    build(photos.manifest, out, **model.options())
    assert len(model.batches()) == 20
    assert build(photos.manifest, out, **model.options()).status == "unchanged"
    seen.append({key for batch in model.batches() for key in batch})
    new = {photos.add()["path"] for _ in range(4)}
    assert build(photos.manifest, out, **model.options()).decoded == 4
    seen.append({key for batch in model.batches() for key in batch} - new)
    assert list(map(len, seen)) == [32, 32] and seen[0] != seen[1]
    assert_embedded(out, model)


def test_a_handlers_batch_size_and_its_one_copy_are_kept_to(tmp_path, out, model):
    photos = Photos(tmp_path, 43)
    beam_tfrec.build(photos.manifest, out, workers=2, **model.options("large"))
    events = [event for _, event in model.events() if event != "loaded"]
    assert events.count("weights loaded") == 1
    assert {len(event) for event in events if event != "weights loaded"} == {2}
    assert_embedded(out, model)


def test_a_handler_loads_its_weights_from_a_bucket(photos, out, model, s3, monkeypatch):
    storage.write(f"{s3}/weights.npy", model.file.with_name("weights.npy").read_bytes())
    monkeypatch.setenv("MODEL_WEIGHTS", f"{s3}/weights.npy")
    flags = [f"--batch-transform={model.file}:large", "--workers=1"]
    done = command("build", photos.manifest, "--output", out, *flags)
    assert done.returncode == 0, done.stderr
    assert_embedded(out, model)


def test_a_failed_batch_is_retried_row_by_row_and_rows_may_be_skipped(photos, out, model):
    report = build(photos.manifest, out, max_rejects=1, **model.options("picky"))
    assert (report.written, report.skip_reasons) == (5, {"transform": 6})
    assert [(it["key"], "no twos" in it["detail"]) for it in rejects(report)] == [
        ("images/002.jpg", True)
    ]
    build(photos.manifest, out.with_name("plain"))
    plain = records(out.with_name("plain"))
    for key, record in records(out).items():
        assert (
            np.array_equal(record["image"], plain[key]["image"] + 1) and record["meta/score"] == 0.5
        )
    assert_embedded(out, model)
    assert build(photos.manifest, out, max_rejects=1, seed=1, **model.options("picky")).decoded == 0


@pytest.mark.parametrize(
    ("name", "change"),
    [("handler", lambda it: it), ("keyed", lambda it: it), ("wrapped", lambda it: 2 * it + 1)],
)
def test_a_model_handler_is_taken_as_it_is(photos, out, model, name, change):
    build(photos.manifest, out, **model.options(name))
    assert_embedded(out, model, change)
    model.train(1)
    with pytest.raises(DataError, match="embedding differs in"):
        build(photos.manifest, out, **model.options(name))
    assert build(photos.manifest, out, **model.options(name, code_version=2)).decoded == 12
    assert_embedded(out, model, change)


@pytest.mark.parametrize(("name", "encoding"), [("only_embed", None), ("handler", "none")])
def test_the_image_may_be_left_out(photos, out, model, tf, name, encoding):
    build(photos.manifest, out, **model.options(name, image_encoding=encoding))
    train = open_dataset(out).split("train")
    assert train[0].keys() == {"key", "label", "label_text", "embedding"} and validate(out).ok
    inputs, _ = next(train.to_tf(batch_size=12, supervised=True).as_numpy_iterator())
    assert np.array_equal(inputs, [it["embedding"] for it in train])
    assert (
        build(photos.manifest, out, **model.options(name, image_encoding=encoding)).status
        == "unchanged"
    )


def test_it_sees_each_tile(tmp_path, out, model):
    put(tmp_path / "in/a.png", noise(0, 16, 32))
    assert build(tmp_path / "in", out, tile=8, **model.options()).records == 8
    assert len(model.batches()) == 2
    assert_embedded(out, model)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("renaming", DataError, "but not its key"),
        ("doubling", DataError, "several rows for one"),
        ("arrays", DataError, "must return a list of rows"),
        ("keyless", UsageError, 'a row with no "key"'),
        ("uneven", DataError, "Only 6 of 12 records have the array z"),
        ("WEIGHTS", UsageError, "neither a function nor"),
        ("missing", UsageError, "cannot be loaded: AttributeError"),
    ],
)
def test_what_is_no_model_says_why(photos, out, model, name, error, message):
    with pytest.raises(error, match=message):
        build(photos.manifest, out, **model.options(name))


RESNET = """
import numpy as np, timm, torch
from apache_beam.ml.inference.pytorch_inference import PytorchModelHandlerTensor

settings = {"model_name": "resnet18.a1_in1k", "num_classes": 0}
model = timm.create_model(**settings, pretrained=True).eval()


def scaled(pixels):
    return torch.from_numpy(pixels).movedim(-1, -3) / 127.5 - 1


def embed(rows):
    with torch.inference_mode():
        vectors = model(scaled(np.stack([row["image"] for row in rows])))
    return [row | {"embedding": it} for row, it in zip(rows, vectors)]


handler = PytorchModelHandlerTensor(
    state_dict_path=WEIGHTS, model_class=timm.create_model, model_params=settings
).with_preprocess_fn(scaled)
"""


@pytest.mark.readers
@pytest.mark.parametrize("name", ["embed", "handler"])
def test_a_pretrained_models_embeddings_are_its_own(tmp_path, out, name):
    import timm
    import torch

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    torch.save(resnet.state_dict(), tmp_path / "weights.pt")
    source = put(tmp_path / "resnet.py", f"WEIGHTS = {str(tmp_path / 'weights.pt')!r}\n{RESNET}")
    for i in range(6):
        put(
            tmp_path / f"in/{i}.png",
            np.roll(smooth(80, 96), 11 * i, 1) // 2 + noise(i, 80, 96) // 2,
        )
    options = {
        "batch_transform": f"{source}:{name}",
        "batch_size": 4,
        "resize": "crop:64x64",
        "workers": 1,
        "code_version": "1",
    }
    beam_tfrec.build(tmp_path / "in", out, **options)
    for record in records(out).values():
        with torch.inference_mode():
            own = resnet(torch.from_numpy(record["image"]).movedim(-1, 0)[None] / 127.5 - 1)
        np.testing.assert_allclose(record["embedding"], own[0], atol=1e-4)
    put(tmp_path / "in/new.png", noise(9, 64, 64))
    assert beam_tfrec.build(tmp_path / "in", out, **options).decoded == 1
    if name == "handler":
        doubled = {key: it * 2 for key, it in resnet.state_dict().items()}
        torch.save(doubled, tmp_path / "weights.pt")
        with pytest.raises(DataError, match="raise --code-version"):
            beam_tfrec.build(tmp_path / "in", out, **options)
