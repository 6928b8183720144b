"""All that we use of Beam's private parts: its embedded engine, cut in two at the worker.

The engine's own process mode listens on every interface, hangs when a worker dies, and fixes each
worker's share in advance. Here the engine still plans the stages and shuffles, and we deal bundles
to workers. Any release of Beam may break this module, so setup.py names those tested.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from apache_beam import Pipeline
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.runner import PipelineResult
from apache_beam.runners.worker import data_plane, statesampler

# Many small bundles keep every worker busy to the end of a step.
_BUNDLES_FOR_EACH_WORKER = 8


class Elements(NamedTuple):
    """The encoded elements that go into or come out of one transform."""

    transform: str
    encoded: bytes


class Bundle(NamedTuple):
    """One bundle of work. Beam's messages cannot be pickled, so they travel serialized."""

    request: bytes
    descriptor: bytes
    inputs: list[Elements]
    users_options: dict[str, object] | None
    """The pipeline's options, if the job runs users' code. Its workers then leave Beam as it is."""


class Result(NamedTuple):
    """What a worker sends back for a bundle."""

    response: bytes
    outputs: list[Elements]


class StateRequest(NamedTuple):
    """A worker's request for a page of a side input."""

    key: bytes
    token: bytes | None


ReadState = Callable[[StateRequest], object]
RunBundle = Callable[[Bundle, ReadState], Result]


def _feed(channel: data_plane.DataChannel, instruction: str, data: list[Elements]) -> None:
    for transform, encoded in data:
        stream = channel.output_stream(instruction, transform)
        stream.write(encoded)
        stream.close()


def _drain(channel: data_plane.DataChannel, instruction: str) -> list[Elements]:
    return [
        Elements(chunk.transform_id, chunk.data)
        for chunk in channel.input_elements(instruction, None)
    ]


@dataclass
class _Provision:
    """The engine hands this to each handler that it makes, which is how they find the workers."""

    run_bundle: RunBundle
    users_options: dict[str, object] | None = None

    def for_environment(self, _: object) -> "_Provision":
        return self


class _Handler(worker_handlers.WorkerHandler):
    def __init__(
        self,
        payload: None,
        state: worker_handlers.StateServicer,
        provision: _Provision,
        manager: worker_handlers.WorkerHandlerManager,
    ) -> None:
        super().__init__(self, data_plane.InMemoryDataChannel(), state, provision)
        self.control_conn = self
        self.data_conn = self.data_plane_handler
        self._provision = provision
        self._manager = manager

    def push(self, request: api.InstructionRequest) -> worker_handlers.ControlFuture:
        instruction, channel = request.instruction_id, self.data_conn.inverse()
        inputs = _drain(channel, instruction)
        response = api.InstructionResponse(instruction_id=instruction, process_bundle={})
        if any(elements.encoded for elements in inputs):
            descriptor = self._manager.get_process_bundle_descriptor(request.process_bundle)
            messages = request.SerializeToString(), descriptor.SerializeToString()
            bundle = Bundle(*messages, inputs, self._provision.users_options)
            result = self._provision.run_bundle(bundle, self._read_state)
            response.ParseFromString(result.response)
            _feed(channel, instruction, result.outputs)
        return worker_handlers.ControlFuture(instruction, response)

    def _read_state(self, request: StateRequest) -> object:
        return self.state.get_raw(api.StateKey.FromString(request.key), request.token)

    def start_worker(self) -> None:
        pass

    def stop_worker(self) -> None:
        pass

    data_api_service_descriptor = worker_handlers.EmbeddedWorkerHandler.data_api_service_descriptor
    state_api_service_descriptor = (
        worker_handlers.EmbeddedWorkerHandler.state_api_service_descriptor
    )


def _make_handler(*arguments: object, **named: object) -> worker_handlers.WorkerHandler:
    """Every embedded engine of the process comes through here, and only ours is given a pool."""
    is_ours = any(isinstance(argument, _Provision) for argument in (*arguments, *named.values()))
    kind: type = _Handler if is_ours else worker_handlers.EmbeddedWorkerHandler
    return kind(*arguments, **named)


worker_handlers.WorkerHandler.register_environment(python_urns.EMBEDDED_PYTHON, None)(_make_handler)


class PooledRunner(fn_runner.FnApiRunner):
    """Beam's local engine, in the launcher, with its bundles sent to our pool of workers."""

    def __init__(self, run_bundle: RunBundle, workers: int, has_users_code: bool) -> None:
        self._provision = _Provision(run_bundle)
        super().__init__(provision_info=self._provision)
        self._has_users_code = has_users_code
        self._bundles = workers * _BUNDLES_FOR_EACH_WORKER

    def run_pipeline(self, pipeline: Pipeline, options: PipelineOptions) -> PipelineResult:
        if self._has_users_code:
            self._provision.users_options = options.get_all_options(drop_default=True)
        direct = options.view_as(DirectOptions)
        direct.direct_running_mode, direct.direct_num_workers = "in_memory", self._bundles
        return super().run_pipeline(pipeline, options)


class _RemoteState:
    """To a worker this is the state service, which holds side inputs."""

    def __init__(self, read_state: ReadState) -> None:
        self._read_state = read_state

    def process_instruction_id(self, _: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def get_raw(self, key: api.StateKey, continuation_token: bytes | None = None) -> object:
        return self._read_state(StateRequest(key.SerializeToString(), continuation_token))

    def done(self) -> None:
        pass


class _NoSampler(statesampler.StateSampler):
    """Times no steps: each bundle would wait up to 0.2 s for Beam's timer."""

    def start(self) -> None:
        statesampler.set_current_tracker(self)

    def stop_if_still_running(self) -> None:
        statesampler.set_current_tracker(None)


class Harness:
    """Runs bundles in a worker, and takes over that process."""

    def __init__(self, read_state: ReadState, users_options: dict[str, object] | None) -> None:
        if users_options is None:
            statesampler.StateSampler = _NoSampler
        else:
            # As Beam's own workers do. A model handler opens its weights through these.
            FileSystems.set_options(PipelineOptions.from_dictionary(users_options))
        self._descriptors: dict[str, api.ProcessBundleDescriptor] = {}
        manager = SimpleNamespace(_process_bundle_descriptors=self._descriptors)
        state = _RemoteState(read_state)
        self._handler = worker_handlers.EmbeddedWorkerHandler(None, state, None, manager)

    def run(self, bundle: Bundle) -> Result:
        """Empties `bundle.inputs`, so that they are not in memory twice."""
        request = api.InstructionRequest.FromString(bundle.request)
        if (stage := request.process_bundle.process_bundle_descriptor_id) not in self._descriptors:
            self._descriptors[stage] = api.ProcessBundleDescriptor.FromString(bundle.descriptor)
        _feed(self._handler.data_conn, request.instruction_id, bundle.inputs)
        bundle.inputs.clear()
        response = self._handler.push(request).get().SerializeToString()
        return Result(response, _drain(self._handler.data_conn, request.instruction_id))
