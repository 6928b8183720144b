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
    """Columns with usual names are detected. A COLUMN is a name, a number from 1, or none."""

    path_column: str | None = option(
        values.columns,
        "COLUMN,...",
        "The column of image paths. Name several columns to store several views in each record.",
    )
    label_column: str | None = column("The column of labels, such as breed.")
    key_column: str | None = column(
        "The column that identifies each row. Default: the image's path."
    )
    split_column: str | None = column("The column that names each row's split.")
    path_template: str | None = option(
        values.text, "TEMPLATE", "Build each image's path from columns, as in '{patient}/{id}.png'."
    )
    image_root: str | None = path(
        "DIR",
        "The folder where relative image paths start. Default: the manifest's folder.",
        effect=Effect.OUTCOME,
    )
    keep_columns: tuple[KeptColumn, ...] = option(
        values.kept_columns,
        "A,B:TYPE",
        "Also store these columns, each as meta/NAME, as in 'age:int,site'. TYPE is int, float or "
        "text.",
        (),
        stage=Stage.READ_AND_LATER,
        entry="meta/NAME",
    )
    checksum_column: str | None = column(
        "A column whose value changes when the image changes, such as a hash or a version. The "
        "build uses it to decide which records to reuse.",
        entry="checksum",
    )
    delimiter: str | None = option(
        values.cell_delimiter,
        "CHAR|whitespace",
        "The character between the cells of a table, such as ';' or tab. Default: detected.",
    )
    header: bool | None = switch(
        "Whether the table's first row names its columns. Write --header=true or --header=false. "
        "Default: detected.",
        None,
    )
    manifest_encoding: str | None = option(
        values.encoding, "NAME", "The manifest's text encoding, such as cp1252. Default: detected."
    )
    zip_encoding: str | None = option(
        values.encoding,
        "NAME",
        "The encoding of the file names in a zip file from Windows, such as cp932.",
    )
    sheet_name: str | None = option(
        values.text, "NAME", "The sheet to read from an Excel workbook."
    )


@dataclass(frozen=True)
class LabelOptions:
    """Whole-number labels are stored as they are. Text labels get ids that later builds keep."""

    classes: str | None = path(
        "FILE",
        "A file with one class name on each line. The first class gets id 0, the second gets id "
        "1, and so on.",
    )
    label_type: str = choice(
        "auto|int|text|float",
        "Read labels as whole numbers, as class names or as floats. auto decides from the labels.",
    )
    multi_label: bool = switch("Allow each row to have any number of labels.", entry="label")
    label_separator: str | None = option(
        values.delimiter,
        "CHAR",
        "With --multi-label, the character between the labels in one cell, such as ';'. Default: "
        "detected.",
        stage=Stage.READ,
    )


@dataclass(frozen=True)
class PixelOptions:
    """The defaults give upright 8-bit RGB at each image's own size."""

    channels: str = choice(
        "rgb|gray|rgba|keep", "The channels to store. keep stores the channels that each file has."
    )
    dtype: str = choice(
        "uint8|uint16|float32|keep",
        "The type of the stored pixel values. keep stores the type that each file has.",
    )
    background: tuple[int, int, int] | None = option(
        values.color,
        "COLOR",
        "Blend transparent pixels onto this colour, such as white. Padding gets this colour too.",
    )
    dicom_window: DicomWindow | None = option(
        window,
        "CENTER,WIDTH|header|minmax",
        "For images of more than 8 bits, the range of values to map to black through white, as in "
        "40,400. header uses each DICOM file's own window, and minmax uses each image's own range.",
    )
    pages: str | None = option(
        values.one_of("first", "channels"),
        "first|channels",
        "For a TIFF or DICOM file with several pages: store the first page, or store the pages as "
        "channels. Default: reject the row.",
    )
    keep_exif: bool = switch(
        "Keep the GPS position in files that are stored with their original bytes. Default: "
        "remove the position."
    )
    resize: Resize | None = option(
        values.resize,
        "MODE:SIZE",
        "Resize each image: shorter:N, longer:N, crop:HxW, pad:HxW or stretch:HxW.",
    )
    resize_filter: str = choice(
        "area|bilinear",
        "How --resize computes pixels. area averages the source pixels, and bilinear matches "
        "Pillow's bilinear filter.",
    )
    transform: Transform | None = option(
        transform,
        "MODULE:FUNCTION",
        "Run your own function on each decoded row, as in 'preprocess:sharpen'. A generator can "
        "yield several records for one row.",
    )


@dataclass(frozen=True)
class StorageOptions:
    """How records and shards are encoded."""

    image_encoding: str = choice(
        "raw|original|jpeg|png|none",
        "How to store images. raw is uncompressed pixels, and original is the file's own bytes.",
    )
    quality: int = option(
        values.whole(1, 100),
        "N",
        "The quality of --image-encoding jpeg, from 1 to 100. Default: 95.",
        95,
    )
    compression: str = choice(
        "none|gzip|zlib", "Compress each shard as a whole.", effect=Effect.ROWS
    )
    schema: str = choice(
        "default|model-garden",
        "The names of the features in each record. model-garden uses the names that TensorFlow's "
        "Model Garden reads.",
    )

    @property
    def keeps_jpeg(self) -> bool:
        """Whether a JPEG that cannot stay the file that it is becomes a new JPEG, not a PNG."""
        return (self.schema, self.image_encoding) == ("model-garden", "original")


@dataclass(frozen=True)
class KindOptions:
    """For records that hold more than one image and one label."""

    mask_column: str | None = column(
        "The column of paths to segmentation masks.", entry="mask_path"
    )
    ignore_index: int = option(
        values.whole(0, 65535),
        "N",
        "The mask value that marks pixels with no class, such as padding. Default: 255.",
        255,
        stage=Stage.ENCODE,
        effect=Effect.CONTENT,
    )
    group_by: str | None = column(
        "Store all rows that have the same value in this column as one record, which is a set of "
        "views.",
        entry="group",
    )
    combine: str = choice(
        "none|montage|mean|max",
        "Combine the views of each set into one image: a grid (montage), or the mean or maximum "
        "of each pixel.",
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    binary_record: BinaryLayout | None = option(
        binary_layout,
        "LAYOUT",
        "Read the input files as fixed-length binary records with this layout, as in "
        "'label:int32,x:float32[10]'.",
        effect=Effect.CONTENT,
        entry="offset",
    )
    binary_header: int = option(
        values.whole(0),
        "BYTES",
        "With --binary-record, the size of the header before each file's first record. Default: 0.",
        0,
        stage=Stage.READ,
    )
    feature_columns: tuple[str, ...] = option(
        values.names,
        "A,B*,C..D",
        "Store these columns as one vector of floats, called `features`. 'B*' matches names, and "
        "'C..D' is a range of columns.",
        (),
        entry="features",
    )
    image_shape: tuple[int, ...] | None = option(
        values.image_shape,
        "HxW[xC]",
        "Read the numbers in each row as the pixels of an image of this shape, such as 28x28.",
        effect=Effect.CONTENT,
        entry="features",
    )
    array_columns: tuple[tuple[str, str], ...] = option(
        values.array_columns,
        "[NAME=]COLUMN,...",
        "Columns of paths to .npy files. Each file is stored as an array, as in 'signal=ecg_path'.",
        (),
        entry="array_paths",
    )
    image_columns: tuple[ImageColumn, ...] = option(
        values.image_columns,
        "NAME=COLUMN:KIND,...",
        "Store more images in each record, from a column or a folder, as in "
        "'depth=depth_path:values'. KIND is photo, values (such as depth), disparity or flow. For "
        "16-bit flow, KIND is flow-kitti, flow-vkitti or flow-dsec.",
        (),
        entry="array_paths",
    )


@dataclass(frozen=True)
class OrderOptions:
    """Which split and shard a row goes to."""

    splits: tuple[tuple[str, float], ...] = option(
        values.shares,
        "NAME=SHARE,...",
        "Divide the rows that have no split yet, as in train=0.9,test=0.1.",
        (),
        stage=Stage.DECODE,
        effect=Effect.SPLITS,
    )
    split_by: str | None = option(
        values.columns,
        "COLUMN,...",
        "Keep rows with the same value in one split, such as all rows of one patient.",
        stage=Stage.READ_AND_LATER,
        effect=Effect.SPLITS,
        entry="split_by",
    )
    stratify: bool = switch("Give each split its share of every class.", effect=Effect.SPLITS)
    key_prefix: tuple[Replacement, ...] = option(
        values.each(replacement),
        "NOW=BEFORE",
        "After files have moved, keep their old keys and splits, as in '/new/place/=/old/place/'. "
        "May be repeated.",
        (),
        repeats=True,
        effect=Effect.OUTCOME,
    )
    partition_by: str | None = column(
        "Give each value of this column, such as each day, its own shards. Later builds keep the "
        "shards that have not changed.",
        entry="partition",
    )
    num_shards: int | None = option(
        values.whole(1, MAX_SHARDS),
        "N",
        "The maximum number of shards in each split, or in each partition.",
    )
    shard_size: int | None = option(
        values.byte_size,
        "SIZE",
        "The size of a shard before compression. Default: about 128MB, or less in a small job.",
    )
    seed: int = option(values.whole(0), "N", "The seed for shuffling the records. Default: 0.", 0)
    no_shuffle: bool = switch("Store the records in the manifest's order, and do not shuffle them.")


@dataclass(frozen=True)
class GuardOptions:
    """The checks that a build must pass before it publishes a version."""

    max_rejects: Allowance = option(
        values.allowance,
        "N|P%",
        "How many rows may be rejected before the build is refused, such as 10 or 1%. Default: 0.",
        Allowance(0, False),
    )
    fail_on: tuple[str, ...] = option(
        values.finding_codes,
        "CODE,...|all",
        "Exit with status 1 if there is one of these findings, as in 'leak,unused_data'. A build "
        "is then refused.",
        (),
    )
    force: tuple[str, ...] = option(
        values.forced,
        "",
        "Override a refusal. Write --force=splits, --force=classes, --force=rollback or "
        "--force=metadata, as the refusal says.",
        (),
        effect=Effect.EFFORT,
    )
    audit: bool = switch(
        "Also look for duplicates, near copies, label conflicts, and blank and tiny images."
    )
    duplicates: str = choice(
        "collapse|keep|merge",
        "What to do with rows that have the same key. collapse stores identical rows once, keep "
        "stores every row, and merge makes one record whose values are lists.",
        effect=Effect.ROWS,
    )
    max_pixels: int = option(
        values.whole(1),
        "N",
        f"Reject images that have more pixels than this. Default: {MAX_PIXELS}.",
        MAX_PIXELS,
        stage=Stage.DECODE,
        effect=Effect.CONTENT,
    )
    max_shrink: Allowance = option(
        values.percentage,
        "P%",
        "Refuse the build if it would lose more than this share of the last version's records. "
        "Default: 50%.",
        Allowance(50, True),
    )


@dataclass(frozen=True)
class RunningOptions:
    """Beam's own options, such as --runner, are accepted too."""

    workers: int | None = option(
        values.whole(1, 1024),
        "N",
        "The number of worker processes on this machine. Default: one for each core.",
        effect=Effect.EFFORT,
    )
    dry_run: bool = switch("Show what would be built, and write nothing.")
    recheck: str = choice(
        "all|changed",
        "Which reused shards to validate again: all of them, or only those whose files have "
        "changed.",
        effect=Effect.EFFORT,
    )
    full: bool = switch("Decode every image again, and reuse nothing from the last version.")
