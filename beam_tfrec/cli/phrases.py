"""The pieces that every summary is made of."""

from collections.abc import Mapping

from beam_tfrec.model.text import one_line

MOST_LISTED = 12
MOST_LINES = 50


def line(title: str, text: str) -> str:
    return f"  {one_line(title):<10} {one_line(text)}"


def by_name(counts: Mapping[str, int]) -> str:
    """A colon keeps a name such as 7 apart from its count."""
    colon = ":" if any(name.isdecimal() for name in counts) else ""
    return listed([f"{name[:100]}{colon} {count:,}" for name, count in counts.items()])


def listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(name[:200] for name in names[:MOST_LISTED]) + more


# What each role in `stored_columns` means. Any other role is the name of what is stored.
COLUMN_USES = {
    "path": "the image's path",
    "image": "the image",
    "view": "the paths of the views",
    "label": "the label",
    "key": "the key",
    "split": "the split",
    "mask": "the mask",
    "box": "the box",
    "run lengths": "the mask's run lengths",
    "image size": "the image's size",
    "checksum": "the checksum",
    "clip start": "the start time in the video",
    "clip end": "the end time in the video",
    "group": "used by --group-by",
    "split-by": "used by --split-by",
    "partition": "used by --partition-by",
    "join": "used by --join",
}
# What each of a build's `conversions` means, as the end of a sentence about some records.
NOTES = {
    "alpha_dropped": "had transparency, which was dropped (see --channels rgba and --background)",
    "color_dropped": "had colour, which was dropped (--channels rgb keeps it)",
    "band_dropped": "had a fourth band, which was dropped (--channels keep stores it)",
    "bits_dropped": "had more than 8 bits per channel, and kept the highest 8 "
    "(--dtype keep stores all)",
    "precision_lost": "had values that float32 rounds (--dtype keep stores them exactly)",
    "cmyk": "[was|were] CMYK, and became RGB without a colour profile",
    "first_frame": "had several pages or frames, of which the first is stored",
    "unchecked_jpeg": "had unusual JPEG headers, and could be checked only for truncation",
    "reencoded": "could not keep [its|their] original bytes, and became PNG "
    "(--image-encoding jpeg is smaller)",
    "dicom": "[was|were] DICOM, of which only the pixels are stored",
    "rescaled": "had a DICOM rescale, which was applied",
    "inverted": "[was|were] MONOCHROME1, and [was|were] inverted to make white the highest value",
    "windowed": "had [its|their] values rescaled by --dicom-window",
    "position_removed": "had a GPS position, which was removed (--keep-exif keeps it)",
    "heic": "[was|were] HEIC",
    "no_mask": "[has|have] no mask",
    "bad_box": "had boxes that are empty, outside the image or of no category; those were left out",
    "box_clipped": "had boxes that reach past the image, and were clipped",
    "box_cropped_out": "lost boxes to the crop (--resize pad:HxW keeps them)",
    "keypoint_outside": "had keypoints outside the stored image, which became unlabelled",
    "taken_as_upright": "[has|have] an EXIF orientation, and [its|their] objects were assumed "
    "to be drawn on the upright image (if not, give --annotated-on unturned)",
    "new_jpeg": "could not keep [its|their] original bytes, and became [a new JPEG|new JPEGs]",
    "no_image": "[holds|hold] the model's output in place of [its|their] image",
    "white_ignored": "[has a mask|have masks] of only 0 and 255, where 255 means pixels to ignore",
    "model_nan": "[has|have] NaN or an infinity from the model",
    "tile_padded": "[is a padded tile|are padded tiles]",
    "video": "[is a clip|are clips] from video",
    "looped": "[repeats its|repeat their] frames, since the video is too short",
    "interlaced": "[has|have] interlaced frames, which are stored without deinterlacing",
    "nodata": "[has|have] pixels that a GeoTIFF marks as nodata, which resizing does not average",
    "absent_tiles": "[covers|cover] an area that the slide scanner did not write, which became "
    "white or --background",
    "png": "[is|are] stored as PNG",
}
# The same for `skip_reasons`, after some rows, and for `left_out`, after a number.
SKIPS = {
    "erased": "that `erase` has removed permanently",
    "discard": "marked DISCARD",
    "transform": "by your own code",
    "where": "by --where",
    "exclude": "by --exclude",
    "map_classes": "by --map-classes",
    "max_per_class": "by --max-per-class",
    "sample": "by --sample",
    "no_parts": "with no tile or value to store",
}
LEFT_OUT = {
    "exclude": "tile[s] or clip[s], by --exclude",
    "map_classes": "object[s], by --map-classes",
    "edge_tile": "tile[s] at an edge (--tile-edges)",
    "blank_tile": "blank tile[s] (--tile-keep)",
    "empty_tile": "tile[s] with nothing annotated (--tile-keep)",
    "cut_object": "object[s] with less than a tenth inside a tile",
    "transform": "tile[s] or clip[s], by your own code",
}
