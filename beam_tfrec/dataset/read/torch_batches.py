"""Decodes and fits records with NumPy, and joins them into batches of PyTorch's tensors."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, default_convert

from beam_tfrec.dataset.read.batching import IMAGE_SIZE, Batching
from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.feed import LoadedRecord
from beam_tfrec.dataset.read.torch_memory import BatchMemory
from beam_tfrec.dataset.read.torch_transform import Transformer, own_randomness
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.images.picture import Array
from beam_tfrec.model import Values

Batch = Any
"""A dict of tensors and lists, or a pair of input and target."""


class Batcher:
    """Makes one batch from records that have been read."""

    def __init__(self, corpus: Corpus, batching: Batching) -> None:
        self._corpus, self._batching = corpus, batching
        self._fields = stored_fields(corpus.record_spec)
        self._memory = BatchMemory()
        self._padding = batching.padding
        self._arrays = corpus.record_spec.arrays
        self._common_types = {
            name: np.result_type(*extent.dtypes)
            for name, extent in self._arrays.items()
            if extent.dtypes[1:]
        }
        self._fitted: set[str] = set()
        """The arrays that the fields have been seen to bring to the size."""
        transform = batching.transform
        self._transformer = Transformer(transform, corpus.record_spec) if transform else None

    def __call__(self, loaded: Sequence[LoadedRecord]) -> Batch:
        if self._transformer:
            batch = self._transformed_batch(self._transformer, loaded)
        elif self._batching.size is None:
            batch = {
                name: self._alone(name, value) for name, value in self._record(loaded[0]).items()
            }
        else:
            batch = self._batch(loaded)
        return self._batching.pairs.pair(batch) if self._batching.pairs else batch

    def _batch(self, loaded: Sequence[LoadedRecord]) -> dict[str, Any]:
        """Arrays of one shape go into the batch at once, so that their memory is used again."""
        first = self._record(loaded[0])
        spaces = {
            name: self._memory.space((len(loaded), *value.shape), value.dtype)
            for name, value in first.items()
            if isinstance(value, np.ndarray) and self._has_one_shape(name)
        }
        others: dict[str, list[Any]] = {name: [] for name in first if name not in spaces}
        for number, record in enumerate(itertools.chain([first], map(self._record, loaded[1:]))):
            for name, space in spaces.items():
                space.array[number] = record[name]
            for name, values in others.items():
                values.append(record[name])
        return {
            name: spaces[name].tensor if name in spaces else self._joined(name, others[name])
            for name in first
        }

    def _record(self, loaded: LoadedRecord) -> Values:
        stored, fit = self._corpus.decode(loaded.part, loaded.payload), self._fit_of(loaded)
        return self._narrowed(self._completed(stored, fit) | self._true_size(stored, fit))

    def _fit_of(self, loaded: LoadedRecord) -> ArrayFit | None:
        return self._batching.fit and replace(self._batching.fit, draw=loaded.draw)

    def _completed(self, stored: Values, fit: ArrayFit | None) -> Values:
        """Returns a record that is fitted, with the same entries and types as all the others."""
        pairs = self._batching.pairs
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
        return record

    def _true_size(self, unfitted: Values, fit: ArrayFit | None) -> Values:
        """Returns IMAGE_SIZE if the picture may get padding. Views have a size each."""
        picture = unfitted.get(self._batching.padded_picture or "")
        views = picture if isinstance(picture, list) else [picture]
        if IMAGE_SIZE in unfitted or not all(getattr(view, "ndim", 0) >= 2 for view in views):
            return {}
        sizes = [fit.true_size(_sides(view)) if fit else _sides(view) for view in views]
        return {IMAGE_SIZE: np.array(sizes if isinstance(picture, list) else sizes[0], np.int64)}

    def _narrowed(self, record: Values) -> Values:
        if (pairs := self._batching.pairs) is None:
            return record
        record = pairs.narrow(record)
        # A transform may have made the vector itself.
        if pairs.classes and (ids := np.asarray(record["label"])).dtype.kind != "f":
            record["label"] = (np.bincount(ids, minlength=pairs.classes) > 0).astype(np.float32)
        return record

    def _transformed_batch(
        self, transformer: Transformer, loaded: Sequence[LoadedRecord]
    ) -> Values:
        results: list[Values] = []
        changed: set[str] = set()
        with own_randomness():
            for one in loaded:
                record = self._completed(self._corpus.decode(one.part, one.payload), None)
                fit = self._fit_of(one)
                result = transformer(record, one.draw, fit)
                result |= self._true_size(result, fit)
                result = self._narrowed(result | transformer.fitted(result, fit) if fit else result)
                changed.update(name for name in result if result[name] is not record.get(name))
                if results and (odd := result.keys() ^ results[0].keys()):
                    raise UsageError(
                        f"transform must return the same entries for every record, but "
                        f"{quoted(record['key'])} and an earlier one differ in {quoted(min(odd))}."
                    )
                results.append(result)
        if self._batching.size is None:
            return {name: _as_tensors(value) for name, value in results[0].items()}
        batch = {}
        for name in results[0]:
            values = [result[name] for result in results]
            if name not in changed:
                batch[name] = self._joined(name, values)
                continue
            # What has a row for each thing in an image stays a list, even if the counts are equal.
            has_rows = isinstance(record.get(name), np.ndarray) and name not in self._arrays
            batch[name] = self._joined_as_returned(name, values, has_rows and name != "label")
        return batch

    def _joined_as_returned(self, name: str, values: list[Any], has_rows: bool = False) -> Any:
        """Batches values that a transform has made, of which the split's shapes say nothing."""
        if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
            return torch.from_numpy(np.array(values))
        if name == "views" and all(isinstance(views, list) for views in values):
            values = [self._joined_as_returned(name, views) for views in values]
        tensors, pads = list(map(_as_tensors, values)), self._batching.pads(name)
        if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            return tensors
        if not pads and (has_rows or len({tensor.shape for tensor in tensors}) > 1):
            return tensors
        if len({tensor.shape for tensor in tensors}) > 1:
            arrays = [tensor.numpy() for tensor in tensors]
            tensors = list(map(torch.from_numpy, _padded(name, arrays, self._padding.get(name, 0))))
        return default_collate([tensor.as_subclass(torch.Tensor) for tensor in tensors])

    def _alone(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return torch.from_numpy(np.array(value, order="C"))
        if not isinstance(value, list) or name not in self._arrays:
            return value
        views = [self._alone(name, view) for view in value]
        return torch.stack(views) if self._has_one_shape(name) else views

    def _joined(self, name: str, values: list[Any]) -> Any:
        is_views = isinstance(values[0], list) and name in self._arrays
        if not is_views and not isinstance(values[0], np.ndarray | np.generic):
            return values
        if all(isinstance(value, np.generic) for value in values):
            return torch.from_numpy(np.array(values))
        if not self._batching.pads(name) and self._may_vary(name, is_views):
            return [self._alone(name, value) for value in values]
        fill = self._padding.get(name, 0)
        if is_views:
            values = [np.stack(_padded(name, views, fill)) for views in values]
        # In a DataLoader's worker, this stacks them straight into shared memory.
        return default_collate(list(map(torch.from_numpy, _padded(name, values, fill))))

    def _may_vary(self, name: str, is_views: bool) -> bool:
        """Whether a shape varies anywhere in the split, so that all batches are of one type."""
        if name == IMAGE_SIZE and (picture := self._batching.padded_picture):
            return picture == "views" and not self._has_one_shape("num_views")
        if name == "label" and self._batching.pairs and self._batching.pairs.classes:
            return False
        return not self._has_one_shape(name) or (is_views and not self._has_one_shape("num_views"))

    def _has_one_shape(self, name: str) -> bool:
        if name not in self._arrays or (shape := self._arrays[name].shape) is None:
            return False
        is_fitted = name in self._fitted and len(shape) >= 3
        return None not in ([*shape[:-3], shape[-1]] if is_fitted else shape)


def _sides(picture: Array | torch.Tensor) -> Sequence[int]:
    """Returns height and width. A tensor has its channels first, as torchvision gives them."""
    if isinstance(picture, torch.Tensor) or picture.ndim == 2:
        return tuple(picture.shape[-2:])
    return picture.shape[-3:-1]


def _as_tensors(value: Any) -> Any:
    """NumPy's values become tensors, also inside dicts and lists."""
    if isinstance(value, dict):
        return {name: _as_tensors(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_as_tensors, value))
    if isinstance(value, np.ndarray):
        # PyTorch takes neither the negative strides of a flip nor memory that is read-only.
        if not value.flags.writeable or min(value.strides, default=0) < 0:
            value = value.copy()
    return default_convert(value)


def _as_type(value: Array | list[Array], dtype: np.dtype[np.generic]) -> Array | list[Array]:
    return (
        [view.astype(dtype) for view in value] if isinstance(value, list) else value.astype(dtype)
    )


def _padded(name: str, arrays: list[Array], fill: int) -> list[Array]:
    if len(shapes := {array.shape for array in arrays}) == 1:
        return arrays
    if len(set(map(len, shapes))) > 1:
        raise UsageError(f"{name} varies in its number of axes, so only ragged=True can batch it.")
    largest = np.max(list(shapes), axis=0)
    return [
        np.pad(array, [(0, missing) for missing in largest - array.shape], constant_values=fill)
        for array in arrays
    ]
