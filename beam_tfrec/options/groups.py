"""The options of `build`, grouped by the part that uses them."""

from dataclasses import dataclass

from beam_tfrec.limits import MAX_PIXELS, MAX_SHARDS
from beam_tfrec.options import values
from beam_tfrec.options.binary import BinaryLayout, binary_layout
from beam_tfrec.options.define import Effect, Stage, choice, column, option, path, switch
from beam_tfrec.options.tables import Replacement, replacement
from beam_tfrec.options.transform import Transform, transform
from beam_tfrec.options.values import (
    Allowance,
    DicomWindow,
    ImageColumn,
    KeptColumn,
    Resize,
    window,
)


@dataclass(frozen=True)
class ColumnOptions:
    """Usual names are found unaided. A COLUMN is a name, a number from 1, or none."""

    path_column: str | None = option(
        values.columns, "COLUMN,...", "the column of image paths, or several for views"
    )
    label_column: str | None = column("the column of labels")
    key_column: str | None = column("the column that identifies a row (default: its path)")
    split_column: str | None = column("the column of split names")
    path_template: str | None = option(
        values.text, "TEMPLATE", "make paths from columns, as in '{patient}/{id}.png'"
    )
    image_root: str | None = path(
        "DIR", "where relative paths start (default: the manifest's folder)", effect=Effect.OUTCOME
    )
    keep_columns: tuple[KeptColumn, ...] = option(
        values.kept_columns,
        "A,B:TYPE",
        "store these as meta/NAME; TYPE: int, float, text",
        (),
        stage=Stage.READ_AND_LATER,
        entry="meta/NAME",
    )
    checksum_column: str | None = column(
        "a checksum or version that changes with the image", entry="checksum"
    )
    delimiter: str | None = option(
        values.cell_delimiter, "CHAR|whitespace", "between cells (default: detected)"
    )
    header: bool | None = switch("=true or =false: is there a header? (default: detected)", None)
    manifest_encoding: str | None = option(
        values.encoding, "NAME", "the manifest's text encoding (default: detected)"
    )
    zip_encoding: str | None = option(
        values.encoding, "NAME", "of the names in a zip file from Windows, such as cp932"
    )
    sheet_name: str | None = option(values.text, "NAME", "the sheet of a workbook to read")


@dataclass(frozen=True)
class LabelOptions:
    """Whole numbers are stored as they are; text gets ids that never move."""

    classes: str | None = path("FILE", "class names, one a line; the line number from 0 is the id")
    label_type: str = choice("auto|int|text|float", "how to read labels")
    multi_label: bool = switch("a row has any number of labels", entry="label")
    label_separator: str | None = option(
        values.delimiter,
        "CHAR",
        "between the labels of a cell (default: detected)",
        stage=Stage.READ,
    )


@dataclass(frozen=True)
class PixelOptions:
    """The defaults give upright 8-bit RGB at each image's own size."""

    channels: str = choice("rgb|gray|rgba|keep", "the channels to store")
    dtype: str = choice("uint8|uint16|float32|keep", "the type of a sample")
    background: tuple[int, int, int] | None = option(
        values.color, "COLOR", "blend transparent pixels onto this colour, and pad with it"
    )
    dicom_window: DicomWindow | None = option(
        window,
        "CENTER,WIDTH|header|minmax",
        "the values of a deep image to spread from black to white",
    )
    pages: str | None = option(
        values.one_of("first", "channels"),
        "first|channels",
        "of a TIFF or DICOM with several pages: keep the first, or stack them as channels",
    )
    keep_exif: bool = switch("keep a GPS position in files that are stored as they came")
    resize: Resize | None = option(
        values.resize, "MODE:SIZE", "shorter:N, longer:N, crop:HxW, pad:HxW or stretch:HxW"
    )
    resize_filter: str = choice("area|bilinear", "average areas, or filter as Pillow does")
    transform: Transform | None = option(
        transform, "MODULE:FUNCTION", "your own function, or generator, of each decoded row"
    )


@dataclass(frozen=True)
class StorageOptions:
    """How records and shards are encoded."""

    image_encoding: str = choice("raw|original|jpeg|png|none", "how pixels are stored")
    quality: int = option(values.whole(1, 100), "N", "JPEG quality (default: 95)", 95)
    compression: str = choice("none|gzip|zlib", "compress whole shards", effect=Effect.ROWS)
    schema: str = choice("default|model-garden", "the names of the features")

    @property
    def keeps_jpeg(self) -> bool:
        """Whether a JPEG that cannot stay the file that it is becomes a new JPEG, not a PNG."""
        return (self.schema, self.image_encoding) == ("model-garden", "original")


@dataclass(frozen=True)
class KindOptions:
    """Records that are more than one picture and one class."""

    mask_column: str | None = column("the column of paths to segmentation masks", entry="mask_path")
    ignore_index: int = option(
        values.whole(0, 65535),
        "N",
        "the class of a mask's padding (default: 255)",
        255,
        stage=Stage.ENCODE,
        effect=Effect.CONTENT,
    )
    group_by: str | None = column("rows that share this value become one record", entry="group")
    combine: str = choice(
        "none|montage|mean|max",
        "make one image of each set",
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    binary_record: BinaryLayout | None = option(
        binary_layout,
        "LAYOUT",
        "the inputs are fixed-length records: 'label:int32,x:float32[10]'",
        effect=Effect.CONTENT,
        entry="offset",
    )
    binary_header: int = option(
        values.whole(0), "BYTES", "skip this much of each such file", 0, stage=Stage.READ
    )
    feature_columns: tuple[str, ...] = option(
        values.names,
        "A,B*,C..D",
        "gather these columns into the float vector `features`",
        (),
        entry="features",
    )
    image_shape: tuple[int, ...] | None = option(
        values.image_shape,
        "HxW[xC]",
        "the numbers in a row are the pixels of an image",
        effect=Effect.CONTENT,
        entry="features",
    )
    array_columns: tuple[tuple[str, str], ...] = option(
        values.array_columns,
        "[NAME=]COLUMN,...",
        "columns of paths to .npy arrays",
        (),
        entry="array_paths",
    )
    image_columns: tuple[ImageColumn, ...] = option(
        values.image_columns,
        "NAME=COLUMN:KIND,...",
        "more images, from a column or a folder; KIND: photo, values (such as depth), "
        "disparity, flow, or for 16 bits flow-kitti, flow-vkitti or flow-dsec",
        (),
        entry="array_paths",
    )


@dataclass(frozen=True)
class OrderOptions:
    """Which split and shard a row goes to."""

    splits: tuple[tuple[str, float], ...] = option(
        values.shares,
        "NAME=SHARE,...",
        "assign rows that have no split: train=0.9,test=0.1",
        (),
        stage=Stage.DECODE,
        effect=Effect.SPLITS,
    )
    split_by: str | None = option(
        values.columns,
        "COLUMN,...",
        "rows that share these values stay in one split",
        stage=Stage.READ_AND_LATER,
        effect=Effect.SPLITS,
        entry="split_by",
    )
    stratify: bool = switch("give each split its share of every class", effect=Effect.SPLITS)
    key_prefix: tuple[Replacement, ...] = option(
        values.each(replacement),
        "NOW=BEFORE",
        "after files have moved: give their keys the start that they had; may be repeated",
        (),
        repeats=True,
        effect=Effect.OUTCOME,
    )
    partition_by: str | None = column(
        "each value gets shards of its own, which later builds keep", entry="partition"
    )
    num_shards: int | None = option(
        values.whole(1, MAX_SHARDS), "N", "at most this many shards for each split"
    )
    shard_size: int | None = option(
        values.byte_size, "SIZE", "before compression (default: about 128MB, less in a small job)"
    )
    seed: int = option(values.whole(0), "N", "the seed of the shuffle (default: 0)", 0)
    no_shuffle: bool = switch("keep the manifest's order")


@dataclass(frozen=True)
class GuardOptions:
    """When to refuse."""

    max_rejects: Allowance = option(
        values.allowance, "N|P%", "bad rows to tolerate (default: 0)", Allowance(0, False)
    )
    fail_on: tuple[str, ...] = option(
        values.finding_codes, "CODE,...|all", "refuse a dataset that has these findings", ()
    )
    force: tuple[str, ...] = option(
        values.forced,
        "",
        "=splits, rollback, metadata or classes: do what a refusal names",
        (),
        effect=Effect.EFFORT,
    )
    audit: bool = switch("look for near copies, repeats, label conflicts, blank and tiny images")
    duplicates: str = choice(
        "collapse|keep|merge", "what to do with rows that share a key", effect=Effect.ROWS
    )
    max_pixels: int = option(
        values.whole(1),
        "N",
        f"reject larger images (default: {MAX_PIXELS})",
        MAX_PIXELS,
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    max_shrink: Allowance = option(
        values.percentage,
        "P%",
        "how far the dataset may shrink (default: 50%)",
        Allowance(50, True),
    )


@dataclass(frozen=True)
class RunningOptions:
    """Beam's own options, such as --runner, are accepted too."""

    workers: int | None = option(
        values.whole(1, 1024), "N", "local processes (default: all cores)", effect=Effect.EFFORT
    )
    dry_run: bool = switch("report what would be built, and write nothing")
    recheck: str = choice(
        "all|changed", "which of the last version's shards to read again", effect=Effect.EFFORT
    )
    full: bool = switch("decode every image again, reusing nothing from the last version")
