"""--tile: cuts the image. Each other field follows by its `follow_tile`."""

from collections.abc import Iterator

import numpy as np

from beam_tfrec.errors import Reject, UsageError
from beam_tfrec.fields.loading import Cut, Loading
from beam_tfrec.fields.record_spec import AllRows, RowStats
from beam_tfrec.images.fingerprint import is_one_colour
from beam_tfrec.images.pixels import tiles
from beam_tfrec.options import Options


class TileRowStats(RowStats):
    """Checks that the rows have what --tile needs. It gathers no stats of its own."""

    def check(self, whole: AllRows) -> None:
        options, inputs = whole.options, whole.inputs
        if not (options.cuts.tile and inputs):
            return
        layout = options.kinds.binary_record
        has_image = layout.part("image") if layout else options.kinds.image_shape
        if "is_set" in inputs or not (has_image or "images" in inputs):
            found = "several" if "is_set" in inputs else "none"
            raise UsageError(
                f"--tile needs exactly one image in each row, but these rows have {found}."
            )
        if options.cuts.tile_keep == "annotated" and not inputs & {"annotations", "mask"}:
            raise UsageError("--tile-keep annotated needs objects or masks, and no row has any.")


def tiles_of(loading: Loading, options: Options) -> Iterator[Cut]:
    """Cuts the image into tiles. One that is too small is padded, unless --tile-edges drops it."""
    image, cuts = loading.image, options.cuts
    assert image and isinstance(image.pixels, np.ndarray)
    fill = image.padding(options.pixels.background)
    try:
        windows = tiles.tiles_in(image.held, image.size, cuts)
    except Reject as reject:
        raise Reject(*reject.rejection[:2], loading.record.row.path or "") from None
    for tile in windows:
        visible = tile.counted_from(image.held).of(image.pixels)
        is_short = visible.shape[:2] != tile.size
        if is_short and cuts.tile_edges == "drop":
            loading.left_out.append("edge_tile")
        elif cuts.tile_keep == "nonblank" and is_one_colour(visible):
            loading.left_out.append("blank_tile")
        else:
            place = {"tile/y": tile.top, "tile/x": tile.left}
            values = {"image": tile.padded(visible, fill)}
            notes = ["tile_padded"] if is_short else []
            yield Cut(f"y{tile.top}_x{tile.left}", {**place}, values, frozenset(notes), tile)
