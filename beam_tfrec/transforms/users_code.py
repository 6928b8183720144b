"""What the steps that run users' code need: the code itself, its libraries, and perhaps a GPU."""

import functools
import logging
import sys

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.pvalue import AsSingleton

from beam_tfrec.building.derived.model import is_handler
from beam_tfrec.building.libraries import pinned_versions
from beam_tfrec.options import Options
from beam_tfrec.options.transform import Transform
from beam_tfrec.runners import wheel
from beam_tfrec.runners.flags import runner_kind
from beam_tfrec.transforms.beam_types import Emitted
from beam_tfrec.transforms.steps import Step, Steps


def _send_users_code(pickled: list[bytes], _: bytes) -> Emitted:
    yield pickled


def _with_users_code(function: Step, given: list[Transform], *arguments: object) -> Emitted:
    """The last of the `arguments` has each of the `given` objects, pickled."""
    *others, pickled = arguments
    assert isinstance(pickled, list)
    for transform, data in zip(given, pickled, strict=True):
        if not transform.is_loaded:
            transform.receive(pickler.loads(data))
    return function(*others)


class UsersCode:
    """Makes steps as `Steps` does. An object may hold weights, so the graph has it only once."""

    def __init__(self, step: Steps, options: Options) -> None:
        self._step, pipeline = step, step.pipeline
        self._given = [code for code in options.users_code if code.given is not None]
        if self._given:
            pickled = [pickler.dumps(code.given) for code in self._given]
            once = pipeline | "OnceForUsersCode" >> beam.Impulse()
            self._pickled = AsSingleton(once | step(_send_users_code, pickled))
        self._hints: dict[str, object] = {}
        if options.has_users_code and runner_kind(pipeline.options) != "local":
            if model := options.model.batch_transform:
                self._hints = _resource_hints(model)
            if "torch" in sys.modules or any("torch" in code.source for code in options.users_code):
                wheel.ship(pipeline.options, pinned_versions(), with_torch=True)

    def __call__(self, function: Step, *arguments: object) -> beam.ParDo:
        if not self._given:
            return self._step(function, *arguments)
        receiving = functools.partial(_with_users_code, function, self._given)
        receiving.__name__ = function.__name__  # type: ignore[attr-defined]
        return self._step(receiving, *arguments, self._pickled)

    def with_model(self, function: Step, *arguments: object) -> beam.ParDo:
        """For a step that runs the model, and so must get the machine that its handler asks for."""
        return self(function, *arguments).with_resource_hints(**self._hints)


def _resource_hints(model: Transform) -> dict[str, object]:
    try:
        given = model.load()
    except Exception as error:
        # The workers may have libraries, weights or a GPU that this machine lacks.
        logging.getLogger("beam_tfrec").warning(
            f"--batch-transform {model.name} cannot be loaded here ({type(error).__name__}: "
            f"{error}), so any resource hints of its own are not used. Give --resource_hints."
        )
        return {}
    return dict(given.get_resource_hints()) if is_handler(given) else {}
