"""A clip from a video, read back as `frames`: N x height x width x depth."""

import functools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from beam_tfrec import sources, storage
from beam_tfrec.errors import Reject, UsageError
from beam_tfrec.fields import programs, tfds_types
from beam_tfrec.fields.field import IMAGE_RANK, Encoded
from beam_tfrec.fields.field_stats import FieldCounts, FieldStats
from beam_tfrec.fields.fit import ArrayFit
from beam_tfrec.fields.kinds.pictures import CLIP_SHAPE, PicturesField
from beam_tfrec.fields.loading import KINDS, Cut, Loading, as_image
from beam_tfrec.fields.record_spec import AllRows, RecordSpec, RowStats
from beam_tfrec.fields.stored import FeatureSpec, Malformed, StoredArray, dtype_in, to_array, values
from beam_tfrec.images import encode, extras
from beam_tfrec.images.encode import Stored
from beam_tfrec.images.picture import Array
from beam_tfrec.model import GARDEN, Extent, Record, Ref, Row, Schema, Values
from beam_tfrec.model.row import FRAME
from beam_tfrec.records import wire
from beam_tfrec.records.example import STEPS, Features, first_present, text
from beam_tfrec.storage import paths

if TYPE_CHECKING:
    from PIL.Image import Image

    from beam_tfrec.fields.tensors import TensorFit, Tensors

_RAW, _ENCODED, _IN_STEPS = "frames/raw", "frames/encoded", "image/encoded"
_FEATURES = (_RAW, _ENCODED, _IN_STEPS + STEPS)
_MOST_DRAWN = 4


@dataclass
class ClipRowStats(RowStats):
    """Row stats for clips: whether any row has frames that were decoded before."""

    has_frames: bool = False

    def add(self, rows: list[Row]) -> None:
        self.has_frames |= any(f"{FRAME}0" in row.inputs.named for row in rows if row.inputs.named)

    def check(self, whole: AllRows) -> None:
        if not (whole.options.cuts.clip_frames and whole.inputs) or self.has_frames:
            return
        if "images" not in whole.inputs or whole.inputs & {"is_set", "annotations", "mask"}:
            raise UsageError("--clip-frames needs one video in each row, and no masks or objects.")
        if not extras.installed(["video"]):
            raise UsageError('Videos need the video extra: pip install "beam_tfrec[video]"')

    def infer(self, record_spec: RecordSpec, whole: AllRows) -> RecordSpec:
        if not (self.has_frames or whole.options.cuts.clip_frames):
            return record_spec
        return replace(record_spec, inferred={**record_spec.inferred, "clip": True})


class ClipStats(FieldStats):
    """Counts the records that are clips, by the feature that holds their frames."""

    def count_record(self, features: Features) -> list[str]:
        return [name for name in _FEATURES if name in features] if CLIP_SHAPE in features else []

    def why_unreadable(self, found: FieldCounts, records: int) -> str | None:
        if 0 < (clips := sum(found[name] for name in _FEATURES)) < records:
            return (
                f"{clips:,} of {records:,} records are clips. Either all records or none must be "
                "clips."
            )
        return None

    def describe_schema(self, schema: Schema, found: FieldCounts, records: int) -> Schema:
        feature = first_present(found, _FEATURES)
        return schema.with_field("clip", feature and {"feature": feature.removesuffix(STEPS)})


class ClipField(PicturesField):
    """The field of a clip: cuts it from a video, and stores and decodes its frames."""

    row_stats, field_stats = ClipRowStats, ClipStats

    def has_inputs(self) -> bool:
        return self.record_spec.inputs is None or "clip" in self.record_spec.inferred

    def load(self, loading: Loading) -> None:
        """Loads the frames of a clip that was cut before. A video's frames come from `cuts`."""
        load = functools.partial(self.load_picture, notes=loading.record.notes)
        named = loading.inputs.named or {}
        if refs := [ref for name, ref in named.items() if name.startswith(FRAME)]:
            frames = [loading.read(ref, load).pixels for ref in refs]
            _check_shapes([frame.shape for frame in frames])
            arrays = [frame for frame in frames if not isinstance(frame, Stored)]
            is_kept = len(arrays) < len(frames)
            loading.record.values |= _as_values(frames if is_kept else np.stack(arrays))

    def cuts(self, loading: Loading) -> Iterator[Cut] | None:
        is_video = self.record_spec.options.cuts.clip_frames and loading.inputs.images
        return self._clips(loading, loading.inputs.images[0]) if is_video else None

    def _clips(self, loading: Loading, ref: Ref) -> Iterator[Cut]:
        from beam_tfrec.images.video.helper import clips_of
        from beam_tfrec.images.video.reader import ClipRequest

        cuts, pixels = self.record_spec.options.cuts, replace(self._pixels, transform=None)
        try:
            with _on_disk(loading, ref) as path:
                request = ClipRequest(path, loading.inputs.span, cuts, pixels, self._max_pixels)
                for number, (frames, start, end, notes) in enumerate(clips_of(request)):
                    place = {"clip/start/timestamp": start, "clip/end/timestamp": end}
                    micros = {name: round(seconds * 1e6) for name, seconds in place.items()}
                    yield Cut(str(number), {**micros}, _as_values(frames), frozenset(notes))
        except Reject as reject:
            raise loading.pinned(reject, ref) from None

    def accept(self, given: Values, accepted: Values) -> None:
        if "frames" in given and "frames" in given.get(KINDS, ()):
            frames = [as_image(f"frame {i}", frame) for i, frame in enumerate(given["frames"])]
            _check_shapes([frame.shape for frame in frames])
            if accepted.keys() & {"image", "views"}:
                raise Reject("bad_array", "the row has both frames and an image. Keep one.")
            accepted |= _as_values(np.stack(frames))

    def encode(self, record: Record) -> Iterator[Encoded]:
        if "frames" not in record.values.get(KINDS, ()):
            return
        frames = record.values["frames"]
        stored = [self._stored_frame(frame) for frame in frames]
        first, data = stored[0], [frame.data for frame in stored]
        if self.schema.name == GARDEN:
            buffers = wire.steps(_IN_STEPS, data)
        else:
            buffers = wire.blobs(_RAW if first.format == "raw" else _ENCODED, data)
        buffers.append(wire.ints(CLIP_SHAPE, (len(stored), *first.shape)))
        buffers.append(wire.texts("frames/format", [frame.format for frame in stored]))
        buffers.append(wire.texts("frames/dtype", [first.dtype]))
        middle = len(stored) // 2
        yield Encoded(IMAGE_RANK, buffers, [(frames if first.format == "raw" else stored)[middle]])

    def _stored_frame(self, frame: Array | Stored) -> Stored:
        """A video has no file for each frame to keep, so `original` means JPEG."""
        if isinstance(frame, Stored):
            return frame
        format = self._storage.image_encoding
        if format == "original":
            format = "jpeg" if frame.dtype == np.uint8 and frame.shape[2] in (1, 3) else "png"
        return encode.encode(frame, format, self._storage.quality)

    def is_stored(self) -> bool:
        return self.record_spec.has_clips

    @property
    def _feature(self) -> str:
        return str(self.schema.of_fields["clip"]["feature"])

    @property
    def _frame_extent(self) -> Extent:
        whole = self.record_spec.arrays["frames"]
        assert whole.smallest and whole.largest
        return replace(whole, smallest=whole.smallest[1:], largest=whole.largest[1:])

    def features(self) -> dict[str, FeatureSpec]:
        features = {self._feature: FeatureSpec("text", True, self._feature == _IN_STEPS)}
        features[CLIP_SHAPE] = FeatureSpec("int", True)
        has_several_types = len(self._frame_extent.dtypes) > 1
        return features | ({"frames/dtype": FeatureSpec("text")} if has_several_types else {})

    def find(self, features: Features) -> list[StoredArray]:
        if CLIP_SHAPE not in features:
            return []
        count, *shape = values(features, CLIP_SHAPE, int, 4)
        feature, dtype = (
            first_present(features, _FEATURES) or _RAW,
            dtype_in(features, "frames/dtype"),
        )
        frames = (values(features, name, bytes, count) for name in (feature, "frames/format"))
        return [
            StoredArray("frames", feature, Stored(data, text(format), tuple(shape), dtype))
            for data, format in zip(*frames, strict=True)
        ]

    def check(self, features: Features) -> None:
        if self.schema.of_fields and self.record_spec.has_clips and not self.find(features):
            raise Malformed("it has no frames.")

    def decode(self, features: Features) -> Values:
        frames = [to_array(found.stored) for found in self.find(features)]
        return {"frames": np.stack(frames)} if frames else {}

    def decode_tensors(self, parsed: "Tensors", fit: "TensorFit | None") -> "Tensors":
        import tensorflow as tf

        from beam_tfrec.fields.tensors import common_type, decode_array

        extent, shape, dtype = (
            self._frame_extent,
            parsed[CLIP_SHAPE][1:],
            parsed.get("frames/dtype"),
        )
        frames = tf.map_fn(
            lambda data: decode_array(data, shape, dtype, extent, self._feature == _RAW),
            parsed[self._feature],
            fn_output_signature=common_type(extent),
        )
        frames = tf.ensure_shape(frames, self.record_spec.arrays["frames"].shape)
        return {"frames": fit.image(frames) if fit else frames}

    def fit_values(self, values: Values, fit: ArrayFit | None) -> Values:
        return {"frames": fit.image(values["frames"])} if fit else {}

    def batch_padding(self) -> dict[str, int]:
        return {"frames": 0}

    def program(self) -> list[str]:
        extent, is_raw = self._frame_extent, self._feature == _RAW
        kind = extent.dtypes[0] if len(extent.dtypes) == 1 else "float64"
        samples = programs.samples("frame", extent, is_raw, "frames/dtype")
        each = f'lambda frame: {samples}, row["{self._feature}"], fn_output_signature=tf.{kind}'
        return programs.reshaped("frames", f"tf.map_fn({each})", f'row["{CLIP_SHAPE}"]')

    def tfds_features(self) -> dict[str, tfds_types.Feature]:
        frame = tfds_types.array(self._frame_extent, self._feature == _RAW)
        return super().tfds_features() | {self._feature: tfds_types.sequence(frame)}

    def draw(self, values: Values, picture: "Image | None") -> "Image | None":
        from beam_tfrec.fields.drawing import grid

        if not self.is_stored():
            return picture
        frames = values["frames"]
        shown = np.unique(np.linspace(0, len(frames) - 1, _MOST_DRAWN).round().astype(int))
        return grid(list(frames[shown]))


def _as_values(frames: object) -> Values:
    return {"frames": frames, KINDS: {"frames": "clip"}}


def _check_shapes(shapes: list[tuple[int, ...]]) -> None:
    if len(set(shapes)) != 1:
        raise Reject("bad_array", "a clip needs at least one frame, and all of one shape.")


@contextmanager
def _on_disk(loading: Loading, ref: Ref) -> Iterator[str]:
    """The decoder seeks, so a video that lies elsewhere is copied to a temporary file."""
    path = None if loading.has_read(ref) else sources.file.path_of(ref)
    if path and not (paths.scheme(path) or storage.is_in_archive(path)):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="beam-tfrec-video-") as copy:
        if path:
            with storage.open_read(path) as original:
                shutil.copyfileobj(original, copy)
        else:
            loading.read(ref, copy.write)
        copy.flush()
        yield copy.name
