"""What `to_tf` and `to_torch` are both asked for, checked once."""

from dataclasses import dataclass

from beam_tfrec.dataset.read.feed import whole_number
from beam_tfrec.dataset.read.pairs import Pairs
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.fit import Fit
from beam_tfrec.fields.setup import Setup


@dataclass(frozen=True)
class Batching:
    setup: Setup
    size: int | None
    fit: Fit | None
    pairs: Pairs | None
    ragged: bool
    drop_remainder: bool

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", whole_number("batch_size", self.size, least=1))

    @property
    def padding(self) -> dict[str, int]:
        """By a value's name, where it is not zeros."""
        fields = stored_fields(self.setup)
        return {name: it for field in fields for name, it in field.batch_padding().items()}

    def pads(self, name: str) -> bool:
        """Whether values of several shapes are padded to the largest, and not left ragged."""
        is_picture = name in ("image", "mask", *self.setup.named_images)
        return not self.ragged or is_picture or (name == "frames" and self.setup.has_clips)
