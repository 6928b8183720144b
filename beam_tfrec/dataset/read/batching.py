"""What `to_tf` and `to_torch` are both asked for, checked once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from beam_tfrec.dataset.read.feed import whole_number
from beam_tfrec.dataset.read.pairs import Pairs
from beam_tfrec.errors import UsageError
from beam_tfrec.fields import stored_fields
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.record_spec import RecordSpec
from beam_tfrec.model import Values

Transform = Callable[[Values], Mapping[str, Any]]
IMAGE_SIZE = "image_size"
"""The height and width of what is not padding, which always lies below and to the right."""


@dataclass(frozen=True)
class Batching:
    """The arguments that say how a loader turns records into batches."""

    record_spec: RecordSpec
    size: int | None
    fit: ArrayFit | None
    pairs: Pairs | None
    ragged: bool
    drop_remainder: bool
    transform: Transform | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", whole_number("batch_size", self.size, least=1))
        if self.transform is not None and not callable(self.transform):
            raise UsageError(
                "transform must be a function that takes a record's dict and returns a dict, not "
                f"{self.transform!r}."
            )

    def count(self, records: int) -> int:
        """Returns how many batches this many records make."""
        size = self.size or 1
        return records // size if self.drop_remainder else -(-records // size)

    @cached_property
    def padded_picture(self) -> str | None:
        """The value whose true size is given as IMAGE_SIZE, since it may get padding.

        That follows from the split and the arguments, so that all batches have the same entries.
        """
        arrays = self.record_spec.arrays
        pictures = ["image", "views", *(["frames"] if self.record_spec.has_clips else [])]
        name = next((picture for picture in pictures if picture in arrays), None)
        if name is None or IMAGE_SIZE in arrays:
            return None
        if self.fit:
            is_large_enough = self.fit.only_crops and not self.transform
            return None if self.fit.mode == "resize" or is_large_enough else name
        may_vary = self.transform or None in (arrays[name].shape or [])[-3:-1]
        return name if self.size and may_vary and self.pads(name) else None

    @property
    def padding(self) -> dict[str, int]:
        """The fill value of each array that is not padded with zeros, by the array's name."""
        fields = stored_fields(self.record_spec)
        return {name: fill for field in fields for name, fill in field.batch_padding().items()}

    def pads(self, name: str) -> bool:
        """Whether values of several shapes are padded to the largest, and not left ragged."""
        is_picture = name in ("image", "mask", *self.record_spec.named_images)
        return not self.ragged or is_picture or (name == "frames" and self.record_spec.has_clips)
