"""--batch-transform, a model in the job, and --code-version, which says when its records hold."""

from dataclasses import dataclass

from beam_tfrec.options import values
from beam_tfrec.options.define import option
from beam_tfrec.options.transform import Transform, given_transform, named_transform


def _batch_transform(value: object) -> Transform:
    """Parses --batch-transform. A model is slow to load, so its module is not run here."""
    if isinstance(value, str):
        return named_transform(value)
    if not (callable(value) or hasattr(value, "run_inference")):
        raise ValueError("expected module:name, a function, or a Beam ModelHandler")
    return given_transform(value)


@dataclass(frozen=True)
class ModelOptions:
    """A model in the job, for embeddings, scores or latents, and reusing what your code made."""

    batch_transform: Transform | None = option(
        _batch_transform,
        "MODULE:NAME",
        "a function from a list of rows to a list of rows, or a Beam ModelHandler",
    )
    batch_size: int = option(values.whole(1, 65_536), "N", "its rows at a time (default: 32)", 32)
    code_version: str | None = option(
        values.text,
        "TEXT",
        "reuse the records that your code made while this text is the same (default: reuse none)",
    )
