"""The few Beam shapes that all our transforms are made of."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from beam_tfrec import storage
from beam_tfrec.building.run import library_versions
from beam_tfrec.runners import wheel
from beam_tfrec.runners.flags import runner_kind, storage_settings


class StorageDoFn(beam.DoFn):
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def setup(self) -> None:
        storage.configure(self._settings)


class _Call(StorageDoFn):
    def __init__(
        self,
        settings: dict[str, Any],
        function: Callable[..., Iterable[Any]],
        on_failure: Callable[[], None] | None,
    ) -> None:
        super().__init__(settings)
        self._function = function
        self._on_failure = on_failure

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        try:
            yield from self._function(element, *side_inputs)
        except Exception:
            if self._on_failure:
                self._on_failure()
            raise


class Steps:
    """Makes ParDos of plain generator functions, for one pipeline."""

    def __init__(self, pipeline: Any, on_failure: Callable[[], None] | None = None) -> None:
        self.settings = storage_settings(pipeline.options)
        self._on_failure = on_failure
        if runner_kind(pipeline.options) != "local":
            wheel.ship(pipeline.options, library_versions())

    def __call__(self, function: Callable[..., Iterable[Any]], *arguments: Any) -> Any:
        """Calls `function(*constants, element, *side inputs)` and emits what it yields."""
        sides = [it for it in arguments if isinstance(it, beam.pvalue.AsSideInput)]
        constants = [it for it in arguments if not isinstance(it, beam.pvalue.AsSideInput)]
        call = _Call(self.settings, functools.partial(function, *constants), self._on_failure)
        step = beam.ParDo(call, *sides)
        step.label = function.__name__.strip("_").title().replace("_", "")
        return step


def _values(group: tuple[Any, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


class Spread(beam.PTransform):
    """Deals out (key, task) pairs. What one element fans out into stays on its worker otherwise."""

    def expand(self, keyed: Any) -> Any:
        return keyed | beam.GroupByKey() | beam.FlatMap(_values)


class _Merge(beam.CombineFn):
    def __init__(self, kind: type) -> None:
        self._kind = kind

    def create_accumulator(self) -> Any:
        return self._kind()

    def add_input(self, merged: Any, part: Any) -> Any:
        merged.merge(part)
        return merged

    def merge_accumulators(self, parts: Iterable[Any]) -> Any:
        return functools.reduce(self.add_input, parts, self._kind())

    def extract_output(self, merged: Any) -> Any:
        return merged


def _under_one_key(part: Any) -> tuple[int, Any]:
    return 0, part


class _Merged(beam.PTransform):
    def __init__(self, kind: type) -> None:
        super().__init__()
        self._kind = kind

    def expand(self, parts: Any) -> Any:
        keyed = parts | beam.Map(_under_one_key).with_output_types(tuple[int, Any])
        return keyed | beam.CombinePerKey(_Merge(self._kind)) | beam.Values()


def merged(parts: Any, kind: type, label: str | None = None) -> Any:
    """A side input: all parts as one, by their `merge` method."""
    whole = parts | (label or f"Merge{kind.__name__}") >> _Merged(kind)
    return beam.pvalue.AsSingleton(whole, default_value=kind())


def at_end_of_bundle(value: Any) -> Any:
    return GlobalWindows.windowed_value(value)
