"""Which of a record's values a model takes, and which it learns to give."""

from beam_tfrec.fields.setup import Setup

_NO_INPUTS = ("mask", "num_views")


def input_names(setup: Setup) -> list[str]:
    """The image or the views, or else every array."""
    pictures = [name for name in ("image", "views") if name in setup.arrays]
    return pictures or [name for name in setup.arrays if name not in _NO_INPUTS]


def target_name(setup: Setup) -> str | None:
    if setup.schema.label_type:
        return "label"
    return "mask" if "mask" in setup.arrays else None
