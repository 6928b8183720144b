"""Beam's embedded engine, with our own worker processes.

Its own process mode listens on every interface, hangs when a worker dies, and fixes each worker's
share in advance. Here the engine is unchanged, and only the handler that carries a bundle to a
worker is ours.
"""

from dataclasses import dataclass
from typing import Any

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.worker import data_plane

from beam_tfrec.runners.pool import Pool
from beam_tfrec.runners.worker import Bundle, drain, feed

# Many small bundles keep every worker busy to the end of a step.
_BUNDLES_FOR_EACH_WORKER = 8


@dataclass
class _Provision:
    """The engine hands this to each handler that it makes, which is how they find the pool."""

    pool: Pool

    def for_environment(self, _: Any) -> "_Provision":
        return self


class _PoolHandler(worker_handlers.WorkerHandler):
    def __init__(self, state: Any, provision: _Provision, manager: Any) -> None:
        super().__init__(self, data_plane.InMemoryDataChannel(), state, provision)
        self.control_conn = self
        self.data_conn = self.data_plane_handler
        self._pool = provision.pool
        self._manager = manager

    def push(self, request: Any) -> Any:
        instruction, channel = request.instruction_id, self.data_conn.inverse()
        inputs = drain(channel, instruction)
        response = beam_fn_api_pb2.InstructionResponse(
            instruction_id=instruction, process_bundle={}
        )
        if any(data for _, data in inputs):
            descriptor = self._manager.get_process_bundle_descriptor(request.process_bundle)
            bundle = Bundle(request.SerializeToString(), descriptor.SerializeToString(), inputs)
            serialized, outputs = self._pool.run(bundle, self._read_state)
            response.ParseFromString(serialized)
            feed(channel, instruction, outputs)
        return worker_handlers.ControlFuture(instruction, response)

    def _read_state(self, key: bytes, token: bytes | None) -> Any:
        return self.state.get_raw(beam_fn_api_pb2.StateKey.FromString(key), token)

    def start_worker(self) -> None:
        pass

    def stop_worker(self) -> None:
        pass

    data_api_service_descriptor = worker_handlers.EmbeddedWorkerHandler.data_api_service_descriptor
    state_api_service_descriptor = (
        worker_handlers.EmbeddedWorkerHandler.state_api_service_descriptor
    )


def _make_handler(payload: None, state: Any, provision: Any, manager: Any) -> Any:
    if isinstance(provision, _Provision):
        return _PoolHandler(state, provision, manager)
    return worker_handlers.EmbeddedWorkerHandler(payload, state, provision, manager)


worker_handlers.WorkerHandler.register_environment(python_urns.EMBEDDED_PYTHON, None)(_make_handler)


class LocalRunner(fn_runner.FnApiRunner):
    """With no pool, the job runs in this process."""

    def __init__(self, pool: Pool | None) -> None:
        super().__init__(provision_info=pool and _Provision(pool))
        self._bundles = pool.size * _BUNDLES_FOR_EACH_WORKER if pool else 1

    def run_pipeline(self, pipeline: Any, options: PipelineOptions) -> Any:
        direct = options.view_as(DirectOptions)
        direct.direct_running_mode, direct.direct_num_workers = "in_memory", self._bundles
        return super().run_pipeline(pipeline, options)
