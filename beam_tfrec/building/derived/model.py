"""Loads a --batch-transform once in a process: a function of rows, or a Beam ModelHandler."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.write import user_code
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values
from beam_tfrec.options.transform import Transform

EMBEDDING = "embedding"
_models: dict[str, "Model"] = {}
_loading = threading.Lock()


class Model:
    """A loaded --batch-transform, which is called with a batch of rows."""

    def __init__(self, transform: Transform) -> None:
        self.who = f"--batch-transform {transform.name}"
        self._call: Callable[[list[Values]], object]
        self._limits: Mapping[str, Any] = {}
        with user_code.loading(self.who):
            given = self._call = transform.load()
            if is_handler(given):
                self._call = _Handler(given, transform.token)
                self._limits = given.batch_elements_kwargs()
            elif not callable(given):
                raise TypeError("it is neither a function nor a Beam ModelHandler")
        self._lock = threading.Lock()

    def batch_size(self, asked: int) -> int:
        """Returns the size of a batch: the one asked for, within a handler's own limits."""
        least, most = self._limits.get("min_batch_size"), self._limits.get("max_batch_size")
        return int(min(max(asked, least or 1), most or sys.maxsize))

    def __call__(self, rows: list[Values]) -> object:
        """A runner's threads share the model, and take turns."""
        with self._lock:
            return self._call(rows)


def is_handler(given: object) -> bool:
    return hasattr(given, "run_inference")


def load_model(spec: BuildSpec) -> Model | None:
    if (transform := spec.options.model.batch_transform) is None:
        return None
    cores, workers = os.cpu_count() or 1, spec.local_workers or 1
    return model_of(transform, max(cores // workers, 1) if workers > 1 else None)


def model_of(transform: Transform, threads: int | None = None) -> Model:
    """`threads` is this process's share of the cores, where several workers have one machine."""
    with _loading:
        if transform.token not in _models:
            if threads:
                os.environ.setdefault("OMP_NUM_THREADS", str(threads))
            _models.clear()
            _models[transform.token] = Model(transform)
        return _models[transform.token]


class _Handler:
    """Uses a Beam ModelHandler as RunInference would, but on our batches."""

    def __init__(self, handler: Any, tag: str) -> None:
        self._handler = handler
        kinds = {kind.__name__ for layer in _layers(handler) for kind in type(layer).__mro__}
        self._is_keyed = "KeyedModelHandler" in kinds
        self._takes_tensors = "PytorchModelHandlerTensor" in kinds
        handler.set_environment_vars()
        if not handler.share_model_across_processes():
            self._model = handler.load_model()
            return
        # Whoever gives a handler has Beam. The rest of this layer runs without it.
        sharing = import_module("apache_beam.utils.multi_process_shared")
        copy = os.getpid() % handler.model_copies()
        self._shared = sharing.MultiProcessShared(
            handler.load_model, f"{tag}-{copy}", path=tempfile.gettempdir(), always_proxy=True
        )
        self._model = self._shared.acquire()

    def __call__(self, rows: list[Values]) -> list[Values]:
        examples: list[Any] = [next(filter(_is_pixels, row.values())) for row in rows]
        if self._is_keyed:
            examples = [(row["key"], pixels) for row, pixels in zip(rows, examples, strict=True)]
        for function in self._handler.get_preprocess_fns():
            examples = list(map(function, examples))
        if self._takes_tensors and not self._is_keyed:
            examples = list(map(sys.modules["torch"].as_tensor, examples))
        results: list[Any] = []
        for batch in self._within_its_weight(examples):
            results += self._handler.run_inference(batch, self._model, None)
        for function in self._handler.get_postprocess_fns():
            results = list(map(function, results))
        outputs = [result[1] for result in results] if self._is_keyed else results
        return [row | _as_embeddings(output) for row, output in zip(rows, outputs, strict=True)]

    def _within_its_weight(self, examples: list[Any]) -> Iterator[list[Any]]:
        limits = self._handler.batch_elements_kwargs()
        weigh = limits.get("element_size_fn") or (lambda _: 1)
        most = limits.get("max_batch_weight") or float("inf")
        batch: list[Any] = []
        weight = 0
        for example in examples:
            weight += weigh(example)
            if batch and weight > most:
                yield batch
                batch, weight = [], weigh(example)
            batch.append(example)
        yield batch


def _is_pixels(value: object) -> bool:
    """A row's first array, or list of them, is its image, its views or its frames."""
    return isinstance(value[0] if isinstance(value, list) and value else value, np.ndarray)


def _as_embeddings(result: Any) -> Values:
    output = getattr(result, "inference", result)
    if not isinstance(output, Mapping):
        return {EMBEDDING: as_array(output)}
    named = {name: as_array(value) for name, value in output.items() if value is not None}
    return {
        f"{EMBEDDING}_{name}" if len(named) > 1 else EMBEDDING: value
        for name, value in named.items()
    }


def as_array(value: Any) -> Array:
    """A tensor may be on a GPU, or of a type that NumPy lacks."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def _layers(handler: Any) -> Iterator[Any]:
    """Yields a handler, and the handlers that it wraps."""
    yield handler
    for inner in getattr(handler, "__dict__", {}).values():
        if hasattr(inner, "run_inference"):
            yield from _layers(inner)
