"""What every field can be asked. A field overrides only what applies to it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec import Struct

from beam_tfrec.fields import tfds_types
from beam_tfrec.fields.field_stats import FieldStats
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.loading import Cut, Loading
from beam_tfrec.fields.record_spec import RecordSpec, RowStats
from beam_tfrec.fields.stored import FeatureSpec, StoredArray
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.picture import Array
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.model import Inputs, Record, Rejection, Row, Values
from beam_tfrec.records.example import Features
from beam_tfrec.records.framing import Buffer

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import TensorFit, Tensors


class Joined(NamedTuple):
    """The result of joining the rows that each gave a fragment of one record."""

    inputs: Inputs
    in_order: list[Row]
    """The rows, in the order in which the record has their fragments."""
    rejection: Rejection | None


class Encoded(Struct, gc=False):
    """Some entries of an Example's map, as a list of buffers, so that pixels are not copied."""

    rank: str
    """A record's entries are sorted by this: the value's name, or IMAGE_RANK."""
    buffers: list[Buffer]
    pictures: Sequence[Array | Stored] = ()
    """The images among the entries, with any pixels that are at hand, for an audit."""


IMAGE_RANK = ""
"""The image comes first, and is hashed alone to find the same picture elsewhere."""


class Field(ABC):
    """One kind of value in a record. This base class has the reading half, which all share."""

    names: ClassVar[tuple[str, ...]] = ()
    """The names of the field's values in a decoded record, and in the row that users see."""
    with_categories: ClassVar[tuple[str, ...]] = ()
    """The values that hold ids of `RecordSpec.categories`, which a mix may renumber."""
    row_stats: ClassVar[type[RowStats] | None] = None
    field_stats: ClassVar[type[FieldStats] | None] = None
    joins_rows: ClassVar[bool] = False
    """Whether several rows of a manifest may go into one record."""

    def __init__(self, record_spec: RecordSpec) -> None:
        self.record_spec = record_spec
        self.schema = record_spec.schema

    @abstractmethod
    def is_stored(self) -> bool:
        """Whether the records that the record spec describes have this field."""

    @abstractmethod
    def features(self) -> dict[str, FeatureSpec]:
        """The features that a reader must parse to decode this field."""

    def classes_in(self, row: Row) -> list[str]:
        """The row's classes in this field, by which --stratify may go."""
        return []

    def find(self, features: Features) -> list[StoredArray]:
        """The field's arrays in one record. Validation holds their bytes to their shapes."""
        return []

    def check(self, features: Features) -> None:  # noqa: B027 - most have only arrays to check
        """Raises Malformed for any fault of the field in one record, other than in its arrays."""

    @abstractmethod
    def decode(self, features: Features) -> Values:
        """The field's NumPy values in one record, if the record has any."""

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        """The values that `decode` gives, by TensorFlow's own ops, from the parsed `features`."""
        return {name: parsed[name] for name in self.features()}

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        """What must change in a whole decoded record, for it to be as `decode_tensors` gives it.

        Its values are brought to the size, and any that this record lacks are filled in.
        """
        return {}

    def batch_padding(self) -> dict[str, int]:
        """The padding of each of the field's values in a batch, where it is not zero."""
        return {}

    def program(self) -> list[str]:
        """Lines of plain TensorFlow that decode the field within `row`, the parsed `features`."""
        return []

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        return {name: tfds_types.plain(spec) for name, spec in self.features().items()}

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        """The thumbnail so far, with this field's values in it."""
        return picture


class FileField(Field):
    """A field that is made from a row's files. Regeneration reuses its bytes."""

    inputs: ClassVar[tuple[str, ...]] = ()
    """The members of a row's Inputs that the field loads."""

    def has_inputs(self) -> bool:
        """Whether any row of the dataset may have something for the field to load."""
        return self.record_spec.inputs is None or bool(self.record_spec.inputs & set(self.inputs))

    def join(self, rows: list[Row]) -> Joined | None:
        """Joins rows that each have a fragment (`Inputs.part`), if those are this field's."""
        return None

    def complete(self, row: Row) -> None:
        """Adds to a row what could only be inferred from the whole dataset. Raises Reject."""

    @abstractmethod
    def load(self, loading: Loading) -> None:
        """Adds the field's values to the record, following the image's resize. Raises Reject."""

    def cuts(self, loading: Loading) -> Iterator[Cut] | None:
        """The derived records into which this field divides an input, or None.

        It is called once all fields have loaded. Raises Reject.
        """
        return None

    def follow_tile(self, loading: Loading, tile: Rectangle) -> Values:
        """The field's values for one tile, where they differ from the parent's. Raises Reject."""
        return {}

    def is_marked(self, values: Values) -> bool:
        """Whether the field has an annotation among `values`, for --tile-keep annotated."""
        return False

    @abstractmethod
    def accept(self, given: Values, accepted: Values) -> None:
        """Checks the field's values in a row that users' code made, and adds them to `accepted`.

        Raises Reject.
        """

    @abstractmethod
    def encode(self, record: Record) -> Iterator[Encoded]:
        """Yields the field's entries of the Example, or nothing if the record lacks its values."""


class ManifestField(Field):
    """A field that is made from the row alone, and so can change without decoding."""

    @abstractmethod
    def encode(self, row: Row) -> bytes:
        """The field's entries of an Example's map, serialised. Raises Reject."""
