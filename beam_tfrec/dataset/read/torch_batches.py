"""Decodes and fits records with NumPy, and joins them into batches of PyTorch's tensors."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from beam_tfrec.dataset.read.batching import Batching
from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.feed import Drawn
from beam_tfrec.dataset.read.torch_memory import BatchMemory
from beam_tfrec.errors import UsageError
from beam_tfrec.fields import stored_fields
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values

Batch = Any
"""A dict of tensors and lists, or a pair of input and target."""


class Batcher:
    def __init__(self, corpus: Corpus, batching: Batching) -> None:
        self._corpus, self._batching = corpus, batching
        self._fields = stored_fields(corpus.setup)
        self._memory = BatchMemory()
        self._padding = batching.padding
        self._arrays = corpus.setup.arrays
        self._common_types = {
            name: np.result_type(*it.dtypes) for name, it in self._arrays.items() if it.dtypes[1:]
        }
        self._fitted: set[str] = set()
        """The arrays that the fields have been seen to bring to the size."""

    def __call__(self, drawn: Sequence[Drawn]) -> Batch:
        if self._batching.size is None:
            batch = {name: self._alone(name, it) for name, it in self._record(drawn[0]).items()}
        else:
            batch = self._batch(drawn)
        return self._batching.pairs.pair(batch) if self._batching.pairs else batch

    def _batch(self, drawn: Sequence[Drawn]) -> dict[str, Any]:
        """Arrays of one shape go into the batch at once, so that their memory is used again."""
        first = self._record(drawn[0])
        spaces = {
            name: self._memory.space((len(drawn), *value.shape), value.dtype)
            for name, value in first.items()
            if isinstance(value, np.ndarray) and self._has_one_shape(name)
        }
        others: dict[str, list[Any]] = {name: [] for name in first if name not in spaces}
        for number, record in enumerate(itertools.chain([first], map(self._record, drawn[1:]))):
            for name, space in spaces.items():
                space.array[number] = record[name]
            for name, values in others.items():
                values.append(record[name])
        return {
            name: spaces[name].tensor if name in spaces else self._joined(name, others[name])
            for name in first
        }

    def _record(self, drawn: Drawn) -> Values:
        stored = self._corpus.decode(drawn.part, drawn.payload)
        fit, pairs = self._batching.fit, self._batching.pairs
        fit = fit and replace(fit, draw=drawn.draw)
        changed: Values = {}
        for field in self._fields:
            changed |= field.fit_values(stored, fit)
        if fit:
            self._fitted.update(changed)
        record = stored | changed
        for name in self._arrays.keys() - record.keys():
            if not pairs or name in pairs.names:
                raise UsageError(
                    f"Only some records have the array {name}, so to_torch cannot give it. "
                    f"{record['key']} has none."
                )
        for name in self._common_types.keys() & record.keys():
            record[name] = _as_type(record[name], self._common_types[name])
        if pairs and pairs.classes:
            hits = np.bincount(record["label"], minlength=pairs.classes)
            record["label"] = (hits > 0).astype(np.float32)
        return pairs.narrow(record) if pairs else record

    def _alone(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return torch.from_numpy(np.array(value, order="C"))
        if not isinstance(value, list) or name not in self._arrays:
            return value
        views = [self._alone(name, it) for it in value]
        return torch.stack(views) if self._has_one_shape(name) else views

    def _joined(self, name: str, values: list[Any]) -> Any:
        is_views = isinstance(values[0], list) and name in self._arrays
        if not is_views and not isinstance(values[0], np.ndarray | np.generic):
            return values
        if all(isinstance(it, np.generic) for it in values):
            return torch.from_numpy(np.array(values))
        if not self._batching.pads(name) and self._may_vary(name, is_views):
            return [self._alone(name, it) for it in values]
        fill = self._padding.get(name, 0)
        if is_views:
            values = [np.stack(_padded(name, views, fill)) for views in values]
        # In a DataLoader's worker, this stacks them straight into shared memory.
        return default_collate(list(map(torch.from_numpy, _padded(name, values, fill))))

    def _may_vary(self, name: str, is_views: bool) -> bool:
        """In the whole split, and not in this batch, so that all batches are of one type."""
        if name == "label" and self._batching.pairs and self._batching.pairs.classes:
            return False
        return not self._has_one_shape(name) or (is_views and not self._has_one_shape("num_views"))

    def _has_one_shape(self, name: str) -> bool:
        if name not in self._arrays or (shape := self._arrays[name].shape) is None:
            return False
        is_fitted = name in self._fitted and len(shape) >= 3
        return None not in ([*shape[:-3], shape[-1]] if is_fitted else shape)


def _as_type(value: Array | list[Array], dtype: np.dtype[np.generic]) -> Array | list[Array]:
    return [it.astype(dtype) for it in value] if isinstance(value, list) else value.astype(dtype)


def _padded(name: str, arrays: list[Array], fill: int) -> list[Array]:
    if len(shapes := {it.shape for it in arrays}) == 1:
        return arrays
    if len(set(map(len, shapes))) > 1:
        raise UsageError(f"{name} varies in its number of axes, so only ragged=True can batch it.")
    largest = np.max(list(shapes), axis=0)
    return [
        np.pad(it, [(0, missing) for missing in largest - it.shape], constant_values=fill)
        for it in arrays
    ]
