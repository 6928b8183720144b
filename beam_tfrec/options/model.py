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
    """Run a model during the build, to store embeddings, scores or latents."""

    batch_transform: Transform | None = option(
        _batch_transform,
        "MODULE:NAME",
        "Run a model on batches of rows, as in 'model:embed'. NAME is a Beam ModelHandler, or a "
        "function that takes a list of rows and returns a list of rows.",
    )
    batch_size: int = option(
        values.whole(1, 65_536),
        "N",
        "The number of rows in each batch of --batch-transform. Default: 32.",
        32,
    )
    code_version: str | None = option(
        values.text,
        "TEXT",
        "A version for your --transform or --batch-transform, such as v3. Later builds reuse the "
        "records that your code made until this text changes. Default: reuse none of those "
        "records.",
    )
