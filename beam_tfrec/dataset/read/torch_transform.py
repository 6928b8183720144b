"""Runs `to_torch`'s `transform` on a record, and brings what it returns to the size."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image

from beam_tfrec.dataset.read.batching import Transform
from beam_tfrec.errors import UsageError, quoted
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.field import Field
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Values


@contextmanager
def own_randomness() -> Iterator[None]:
    """Puts the process's random generators back afterwards, since a trainer draws on them too."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


class Transformer:
    """Calls a user's transform with seeded randomness, and checks what it returns."""

    def __init__(self, transform: Transform, record_spec: RecordSpec) -> None:
        self._transform, self._record_spec = transform, record_spec
        self._fitting: list[tuple[Field, set[str]]] | None = None
        """The fields that a fit changes, each with the names of those values."""

    def __call__(self, record: Values, draw: tuple[int, int], fit: ArrayFit | None) -> Values:
        """Call it under `own_randomness`. The result is not yet fitted."""
        if fit and self._fitting is None:
            self._fitting = self._fields_that_fit(record, fit)
        # By the record's place in the epoch. A DataLoader's own seeds are alike on ranks that were
        # seeded alike, and depend on the number of workers and on where a run was resumed.
        seed = draw[0] << 31 | draw[1]
        random.seed(seed)
        np.random.seed(draw)
        # PyTorch's generator takes only the lowest 32 bits.
        torch.default_generator.manual_seed(draw[0] << 1 ^ draw[1])
        try:
            result = self._transform(dict(record))
        except Exception as error:
            error.add_note(f"The transform was given the record {quoted(record['key'])}.")
            raise
        if not isinstance(result, Mapping):
            raise UsageError(
                f"transform must return a dict, but returned {type(result).__name__} for "
                f"{quoted(record['key'])}. To change the image alone, write lambda record: record "
                '| {"image": change(record["image"])}.'
            )
        return {name: _without_pillow(value) for name, value in result.items()}

    def fitted(self, result: Values, fit: ArrayFit) -> Values:
        """Returns those values of the transform's result that the fit changes."""
        changed: Values = {}
        for field, names in self._fitting or ():
            present = sorted(names & result.keys())
            for name in present:
                _check_can_fit(name, result[name], is_picture=name in self._record_spec.arrays)
            try:
                changed |= field.fit_values(result, fit) if present else {}
            except KeyError as error:
                raise UsageError(
                    f"fit moves {present[0]} together with {error.args[0]}, which the transform "
                    "did not return. Return both, or neither."
                ) from None
        return {name: value for name, value in changed.items() if name in result}

    def _fields_that_fit(self, record: Values, fit: ArrayFit) -> list[tuple[Field, set[str]]]:
        fitting = []
        for field in stored_fields(self._record_spec):
            names = set(field.fit_values(record, fit)) - {"num_views"}
            # Some fields only fill in what a record lacks, with a fit or without.
            only_fills = (
                names <= field.fit_values(record, None).keys() - self._record_spec.arrays.keys()
            )
            if not only_fills:
                fitting.append((field, names))
        return fitting


def _without_pillow(value: Any) -> Any:
    return np.atleast_3d(np.array(value)) if isinstance(value, Image.Image) else value


def _check_can_fit(name: str, value: Any, is_picture: bool) -> None:
    arrays = value if name == "views" and isinstance(value, list) else [value]
    for array in arrays:
        is_array = isinstance(array, np.ndarray)
        if not is_array or (is_picture and array.ndim < 3):
            found = f"{array.ndim} axes" if is_array else f"a {type(array).__name__}"
            raise UsageError(
                f"fit and size are applied after the transform, and need {name} as a NumPy array "
                f"in the record's own form, but the transform returned {found}. If the transform "
                "sets the size itself, remove the arguments fit and size."
            )
