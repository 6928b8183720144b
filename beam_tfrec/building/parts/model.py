"""Loads a --batch-transform once in a process, and knows its weights by a digest."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from xxhash import xxh3_128

from beam_tfrec import storage
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.errors import RunError, UsageError
from beam_tfrec.images import encode
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values
from beam_tfrec.options import opened_files
from beam_tfrec.options.opened_files import OpenedFile
from beam_tfrec.options.transform import LoadedFunction, Transform
from beam_tfrec.storage import paths

EMBEDDING = "embedding"
_models: dict[tuple[str, ...], "Model"] = {}
_loading = threading.Lock()


class Model:
    def __init__(self, transform: Transform, loaded: LoadedFunction) -> None:
        self.who, self._transform = f"--batch-transform {transform.name}", transform
        self.loaded, given = loaded, cast(Any, loaded.function)
        self._call: Callable[[list[Values]], object] = given
        self._holders = [given, *loaded.globals]
        if hasattr(given, "run_inference"):
            loaded.note(dict.fromkeys(_files_named_by(given), False))
            with opened_files.watch() as opened:
                self._call = handler = _Handler(given)
            loaded.note(opened)
            self._holders.append(handler.model)
        elif not callable(given):
            raise TypeError("it is neither a function nor a Beam ModelHandler")
        self._lock = threading.Lock()

    def __call__(self, rows: list[Values]) -> object:
        """A runner's threads share it, and take turns."""
        with self._lock, opened_files.watch() as opened:
            try:
                return self._call(rows)
            finally:
                self.loaded.note(opened)

    def files(self) -> list[OpenedFile]:
        return self.loaded.files()

    @functools.cached_property
    def digest(self) -> str:
        """Of its code, and of the weights in memory, which may have come from anywhere."""
        digest = xxh3_128(self._transform.digest_with_imports().encode())
        for weights in (it for holder in self._holders for it in _weights_of(holder)):
            digest.update(encode.samples(np.atleast_1d(weights)))
        return digest.hexdigest()


def load_model(spec: BuildSpec) -> Model | None:
    if (transform := spec.options.model.batch_transform) is None:
        return None
    cores, workers = os.cpu_count() or 1, spec.local_workers or 1
    return model_of(transform, max(cores // workers, 1) if workers > 1 else None)


def model_of(transform: Transform, threads: int | None = None) -> Model:
    """`threads` is this process's share of the cores, where several workers have one machine."""
    key = transform.name, transform.file, transform.digest
    with _loading:
        model = _models.get(key)
        if model and opened_files.are_unchanged(model.loaded.opened.items()):
            return model
        if threads:
            os.environ.setdefault("OMP_NUM_THREADS", str(threads))
        try:
            _models.clear()
            _models[key] = Model(transform, transform.loaded())
        except Exception as error:
            kind = RunError if isinstance(error, MemoryError | ConnectionError) else UsageError
            why = f"it cannot be loaded: {type(error).__name__}: {error}"
            raise kind(f"--batch-transform {transform.name}: {why}") from error
        return _models[key]


class _Handler:
    """Uses a Beam ModelHandler as RunInference would, but on our batches."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler
        kinds = {kind.__name__ for it in _layers(handler) for kind in type(it).__mro__}
        self._is_keyed = "KeyedModelHandler" in kinds
        self._takes_tensors = "PytorchModelHandlerTensor" in kinds
        handler.set_environment_vars()
        self.model = handler.load_model()

    def __call__(self, rows: list[Values]) -> list[Values]:
        examples: list[Any] = [next(it for it in row.values() if _is_pixels(it)) for row in rows]
        if self._is_keyed:
            examples = [(row["key"], it) for row, it in zip(rows, examples, strict=True)]
        for function in self._handler.get_preprocess_fns():
            examples = list(map(function, examples))
        if self._takes_tensors and not self._is_keyed:
            examples = list(map(sys.modules["torch"].as_tensor, examples))
        results = list(self._handler.run_inference(examples, self.model, None))
        for function in self._handler.get_postprocess_fns():
            results = list(map(function, results))
        outputs = [it[1] for it in results] if self._is_keyed else results
        return [row | _as_embeddings(it) for row, it in zip(rows, outputs, strict=True)]


def _is_pixels(value: object) -> bool:
    """A row's first array, or list of them, is its image, its views or its frames."""
    return isinstance(value[0] if isinstance(value, list) and value else value, np.ndarray)


def _as_embeddings(result: Any) -> Values:
    output = getattr(result, "inference", result)
    if not isinstance(output, Mapping):
        return {EMBEDDING: as_array(output)}
    named = {name: as_array(it) for name, it in output.items() if it is not None}
    return {
        f"{EMBEDDING}_{name}" if len(named) > 1 else EMBEDDING: it for name, it in named.items()
    }


def as_array(value: Any) -> Array:
    """A tensor may be on a GPU, or of a type that NumPy lacks."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def _layers(handler: Any) -> Iterator[Any]:
    """It, and the handlers that it wraps."""
    yield handler
    for inner in getattr(handler, "__dict__", {}).values():
        yield from _layers(inner) if hasattr(inner, "run_inference") else ()


def _files_named_by(handler: Any) -> Iterator[str]:
    """A library that is written in C opens its weights unseen, and so does a store's client."""
    values = (it for layer in _layers(handler) for it in getattr(layer, "__dict__", {}).values())
    for name in (os.fspath(it) for it in values if isinstance(it, str | os.PathLike)):
        if paths.is_url(name) or not name.strip("./") or "\0" in name:
            continue
        if not (paths.scheme(name) or os.path.exists(name)):
            continue
        path = paths.absolute(name)
        yield from [path] if storage.stat(path) else storage.walk(path)


def _weights_of(holder: Any) -> Iterable[Array]:
    """Those of a model of PyTorch or Keras, or of a pipeline that has one."""
    if isinstance(holder, type) or type(holder).__name__ == "module":
        return ()
    if callable(getattr(holder, "state_dict", None)):
        return (as_array(it) for it in holder.state_dict().values() if _is_dense(it))
    if callable(getattr(holder, "get_weights", None)):
        weights: Sequence[Array] = holder.get_weights()
        return weights
    inner = getattr(holder, "__dict__", {}).get("model")
    return () if inner is None or inner is holder else _weights_of(inner)


def _is_dense(value: Any) -> bool:
    is_unusual = getattr(value, "is_quantized", False) or getattr(value, "is_sparse", False)
    return hasattr(value, "shape") and not is_unusual
