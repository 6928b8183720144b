"""The few Beam shapes that all our transforms are made of."""

import enum
import functools
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSideInput
from apache_beam.transforms.window import GlobalWindows

from beam_tfrec import storage
from beam_tfrec.building.libraries import pinned_versions
from beam_tfrec.manifest.chunks import Batch
from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.runners import wheel
from beam_tfrec.runners.flags import runner_kind, storage_settings
from beam_tfrec.runners.throttling import counting_throttling
from beam_tfrec.storage import staging
from beam_tfrec.transforms.beam_types import Element, Elements, Emitted, Group

FAN_IN = 16
_ROW_BYTES = 200

Settings = Mapping[str, object]
Step = Callable[..., Emitted]


class _Blank(enum.Enum):
    """Stands for an argument whose value is known only when the step runs."""

    ELEMENT = enum.auto()
    SIDE_INPUT = enum.auto()


ELEMENT = _Blank.ELEMENT
"""Among the arguments of `Steps.map`, the place of each element."""


class StorageDoFn(beam.DoFn):
    """A DoFn that gives its worker the pipeline's settings for storage before it runs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __dir__(self) -> list[str]:
        # Beam inspects each of these for timers, many times over: a third of a small build's time.
        return []

    def setup(self) -> None:
        storage.configure(self._settings)


class Merged(NamedTuple):
    """A side input that a step gets as one value: see `Steps.merged`."""

    parts: Elements
    """The accumulators that are yet to be merged."""
    kind: type[Accumulator]


def _merge(kind: type[Accumulator], accumulators: Iterable[Accumulator]) -> Accumulator:
    whole = kind()
    for accumulator in accumulators:
        whole.merge(accumulator)
    return whole


class _MergeBundle(StorageDoFn):
    def __init__(self, settings: Settings, kind: type[Accumulator]) -> None:
        super().__init__(settings)
        self._kind = kind

    def start_bundle(self) -> None:
        self._whole = self._kind()

    def process(self, accumulator: Element) -> None:
        self._whole.merge(accumulator)

    def finish_bundle(self) -> Iterator[Element]:
        yield at_end_of_bundle(self._whole)


class _Call(StorageDoFn):
    def __init__(
        self,
        settings: Settings,
        function: Step,
        merged_kinds: list[type[Accumulator] | None],
        on_failure: Callable[[], None] | None,
        area: staging.Area | None,
    ) -> None:
        super().__init__(settings)
        self._area = area
        self._function = function
        self._merged_kinds = merged_kinds
        self._on_failure = on_failure

    def process(self, element: Element, *side_inputs: Element) -> Iterator[Element]:
        # Beam reads the source of this method for every step, so it is kept short.
        return self._call(element, side_inputs)

    def _call(self, element: Element, side_inputs: tuple[Element, ...]) -> Iterator[Element]:
        try:
            sides = zip(self._merged_kinds, side_inputs, strict=True)
            with counting_throttling():
                merged = (_merge(kind, side) if kind else side for kind, side in sides)
                yield from staging.run_in(self._area, self._function, element, *merged)
        except Exception:
            if self._on_failure:
                self._on_failure()
            raise


def _deal(accumulator: Accumulator) -> Emitted:
    yield random.randrange(FAN_IN), accumulator


def _merge_group(kind: type[Accumulator], group: Group[int, Accumulator]) -> Emitted:
    yield _merge(kind, group[1])


def _each(function: Step, group: Group[object, object], *sides: object) -> Emitted:
    for task in group[1]:
        yield from function(task, *sides)


def _emit_result(
    function: Callable[..., object], arguments: list[object], element: object, *sides: object
) -> Emitted:
    """Calls `function` with the blanks among its `arguments` filled in."""
    remaining_sides = iter(sides)
    values = []
    for argument in arguments:
        if argument is _Blank.ELEMENT:
            values.append(element)
        elif argument is _Blank.SIDE_INPUT:
            values.append(next(remaining_sides))
        else:
            values.append(argument)
    yield function(*values)


def _is_side_input(argument: object) -> bool:
    return isinstance(argument, AsSideInput | Merged)


def _label_of(function: Callable[..., object]) -> str:
    """The label of `open_build` is OpenBuild."""
    return function.__name__.strip("_").title().replace("_", "")


class Steps:
    """Makes ParDos of plain functions, for one pipeline. Each is labelled by its function."""

    def __init__(
        self,
        pipeline: beam.Pipeline,
        on_failure: Callable[[], None] | None = None,
        area: staging.Area | None = None,
    ) -> None:
        self.pipeline = pipeline
        self.settings = storage_settings(pipeline.options)
        self._area = area
        self._on_failure = on_failure
        if runner_kind(pipeline.options) != "local":
            wheel.ship(pipeline.options, pinned_versions())

    def __call__(self, function: Step, *arguments: object) -> beam.ParDo:
        """Calls `function(*constants, element, *side inputs)` and emits what it yields."""
        return self._par_do(function, arguments, is_grouped=False)

    def map(self, function: Callable[..., object], *arguments: object) -> beam.ParDo:
        """Calls `function(*arguments)` for each element, and emits what it returns.

        Side inputs arrive as their values, and ELEMENT as the element, in any order.
        """
        sides = [argument for argument in arguments if _is_side_input(argument)]
        with_blanks = [
            _Blank.SIDE_INPUT if _is_side_input(argument) else argument for argument in arguments
        ]
        step = self(_emit_result, function, with_blanks, *sides)
        step.label = _label_of(function)
        return step

    def spread(
        self, keyed: Elements, function: Step, *arguments: object, tagged: str | None = None
    ) -> Elements:
        """Deals (key, task) pairs out to workers, and calls `function` on each task.

        What one element fans out into would otherwise stay on that element's worker. With
        `tagged`, the result has two outputs: `main`, and one of that name.
        """
        step = self._par_do(function, arguments, is_grouped=True)
        groups = keyed | f"SpreadFor{step.label}" >> beam.GroupByKey()
        return groups | (step.with_outputs(tagged, main="main") if tagged else step)

    def merged(
        self,
        accumulators: Elements,
        kind: type[Accumulator],
        label: str = "",
        is_large: bool = False,
    ) -> Merged:
        """Joins values by their `merge` method: within each bundle, then in the step that asks.

        `is_large` adds a shuffle between the two, so that the side input stays FAN_IN values
        however many bundles there are. It is for values that list every class.
        """
        label = label or f"Merge{kind.__name__}"
        accumulators |= label >> beam.ParDo(_MergeBundle(self.settings, kind))
        if is_large:
            groups = (
                accumulators | f"{label}Deal" >> self(_deal) | f"{label}Group" >> beam.GroupByKey()
            )
            accumulators = groups | f"{label}Again" >> self(_merge_group, kind)
        return Merged(accumulators, kind)

    def _par_do(
        self, function: Step, arguments: tuple[object, ...], is_grouped: bool
    ) -> beam.ParDo:
        sides = [argument for argument in arguments if _is_side_input(argument)]
        bound = functools.partial(function, *arguments[: len(arguments) - len(sides)])
        call = _Call(
            self.settings,
            functools.partial(_each, bound) if is_grouped else bound,
            [side.kind if isinstance(side, Merged) else None for side in sides],
            self._on_failure,
            self._area,
        )
        step = beam.ParDo(
            call, *(AsIter(side.parts) if isinstance(side, Merged) else side for side in sides)
        )
        step.label = _label_of(function)
        return step


def at_end_of_bundle(value: object) -> object:
    return GlobalWindows.windowed_value(value)


class BatchCoder(beam.coders.Coder):
    """Spares a runner weighing each batch by pickling it, which costs as much as parsing."""

    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Batch:
        batch: Batch = pickle.loads(encoded)
        return batch

    def estimate_size(self, value: Batch) -> int:
        return _ROW_BYTES * (1 + len(value.rows) + len(value.unjoined))


def as_batches(batches: beam.PCollection) -> beam.PCollection:
    beam.coders.registry.register_coder(Batch, BatchCoder)
    batches.element_type = Batch
    return batches
