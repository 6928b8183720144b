"""--batch-transform: a model in the job. Only workers import it, and each does so once."""

import hashlib
from dataclasses import dataclass

from beam_tfrec.options import values
from beam_tfrec.options.define import option
from beam_tfrec.options.transform import Transform, find_source, given_transform


def _batch_transform(value: object) -> Transform:
    if not isinstance(value, str):
        if not (callable(value) or hasattr(value, "run_inference")):
            raise ValueError("expected module:name, a function, or a Beam ModelHandler")
        return given_transform(value)
    file, source = find_source(value)
    return Transform(value, hashlib.sha256(source.encode()).hexdigest(), source, file)


@dataclass(frozen=True)
class ModelOptions:
    """A model in the job, for embeddings, scores or latents."""

    batch_transform: Transform | None = option(
        _batch_transform,
        "MODULE:NAME",
        "a function from a list of rows to a list of rows, or a Beam ModelHandler",
    )
    batch_size: int = option(values.whole(1, 65_536), "N", "its rows at a time (default: 32)", 32)
