"""A tile is a slice of the drawn array, and all else on the image follows it."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pycocotools import mask as coco

from beam_tfrec import DataError, UsageError
from beam_tfrec.building.derived import scenes
from beam_tfrec.images import outlines
from beam_tfrec.images.pixels import tiles
from beam_tfrec.images.pixels.tiles import Rectangle
from beam_tfrec.options import Options
from tests.support.data import (
    build,
    digests,
    encoded,
    noise,
    put,
    records,
    rejects,
    validate,
    write_csv,
)


def window(pixels, record, size):
    top, left = record["tile/y"], record["tile/x"]
    return pixels[top : top + size[0], left : left + size[1]]


def padded(pixels, size, fill=0):
    missing = [(0, size[0] - pixels.shape[0]), (0, size[1] - pixels.shape[1])]
    return np.pad(pixels, missing + [(0, 0)] * (pixels.ndim - 2), constant_values=fill)


@pytest.mark.parametrize(
    ("edges", "tops", "lefts"),
    [
        ("shift", [0, 12, 14], [0, 16, 25]),
        ("pad", [0, 12, 24], [0, 16, 32]),
        ("drop", [0, 12], [0, 16]),
    ],
)
def test_tiles_and_their_masks_are_slices(tmp_path, out, edges, tops, lefts):
    image, mask = noise(0, 30, 45), noise(1, 30, 45, 1) % 5
    put(tmp_path / "a.png", image), put(tmp_path / "mask.png", mask)
    manifest = write_csv(tmp_path / "m.csv", [{"path": "a.png", "mask": "mask.png", "label": "x"}])
    report = build(
        manifest, out, tile="16x20", tile_overlap=4, tile_edges=edges, mask_column="mask"
    )
    found = records(out)
    assert set(found) == {f"a.png#y{y}_x{x}" for y in tops for x in lefts}
    assert (report.rows, report.written, report.records) == (1, 1, len(found))
    assert report.left_out == ({"edge_tile": 5} if edges == "drop" else {})
    for record in found.values():
        assert (record["source_key"], record["label_text"]) == ("a.png", "x")
        assert np.array_equal(record["image"], padded(window(image, record, (16, 20)), (16, 20)))
        assert np.array_equal(record["mask"], padded(window(mask, record, (16, 20)), (16, 20), 255))
    assert validate(out, compare_sources=5).ok


def test_blank_tiles_are_counted_and_a_blank_image_is_skipped(tmp_path, out):
    image = np.zeros((16, 24, 3), np.uint8)
    put(tmp_path / "in/blank.png", image)
    image[9, 17] = 200
    put(tmp_path / "in/star.png", image)
    report = build(tmp_path / "in", out, tile="8x8", tile_keep="nonblank")
    assert list(records(out)) == ["star.png#y8_x16"]
    assert (report.skip_reasons, report.left_out) == ({"no_parts": 1}, {"blank_tile": 11})
    put(tmp_path / "in/more.png", noise(0, 8, 8))
    again = build(tmp_path / "in", out, tile="8x8", tile_keep="nonblank")
    assert (again.decoded, again.skip_reasons, again.left_out) == (
        1,
        {"no_parts": 1},
        report.left_out,
    )


def test_an_image_smaller_than_a_tile_is_padded_and_not_lost(tmp_path, out):
    put(tmp_path / "in/a.png", image := noise(0, 5, 20))
    report = build(tmp_path / "in", out, tile="8x20")
    assert np.array_equal(records(out)["a.png#y0_x0"]["image"], padded(image, (8, 20)))
    assert report.conversions == {"tile_padded": 1}


TRIANGLE, SQUARE = [5.3, 4, 58, 9.6, 12, 37.2], [30, 22, 34, 22, 34, 30, 30, 30]


def coco_file(folder, size=(40, 64), name="a.png", has_outlines=True):
    objects = [
        {"segmentation": [TRIANGLE], "bbox": [5.3, 4, 52.7, 33.2], "category_id": 1},
        {"segmentation": [SQUARE], "bbox": [30, 22, 4, 8], "category_id": 2},
    ]
    objects[0]["keypoints"], objects[1]["keypoints"] = [10, 10, 2, 40, 10, 1], [31, 23, 2, 0, 0, 0]
    if not has_outlines:
        objects = [given | {"segmentation": []} for given in objects]
    described = {
        "images": [{"id": 7, "file_name": name, "height": size[0], "width": size[1]}],
        "annotations": [{"id": i, "image_id": 7, **it} for i, it in enumerate(objects)],
        "categories": [{"id": 1, "name": "sail"}, {"id": 2, "name": "buoy"}],
    }
    return put(folder / "coco.json", json.dumps(described))


def test_boxes_are_clipped_or_left_out_and_counted(tmp_path, out):
    put(tmp_path / "a.png", noise(0, 40, 64))
    manifest = coco_file(tmp_path, has_outlines=False)
    report = build(manifest, out, tile="20x16", annotations="keypoints")
    boxes, slivers = {1: (4, 5.3, 37.2, 58), 2: (22, 30, 30, 34)}, 0
    for record in records(out).values():
        corner, expected = np.tile([record["tile/y"], record["tile/x"]], 2), {}
        for label, box in boxes.items():
            clipped = np.clip(box - corner, 0, [20, 16] * 2)
            share = np.prod(clipped[2:] - clipped[:2]) / np.prod(np.subtract(box[2:], box[:2]))
            slivers += 0 < share < 0.1
            expected |= {label: clipped / ([20, 16] * 2)} if share >= 0.1 else {}
        assert record["box_labels"].tolist() == list(expected)
        np.testing.assert_allclose(
            record["boxes"], np.reshape([*expected.values()], (-1, 4)), atol=1e-6
        )
    assert slivers and report.left_out == {"cut_object": slivers}
    points = records(out)["a.png#y0_x32"]["box_keypoints"]
    np.testing.assert_allclose(points, [[[0, 0, 0], [10 / 20, 8 / 16, 1]]])


@pytest.mark.parametrize(
    ("turn", "resize"), [(1, None), (1, "pad:50x100"), (6, None), (3, "crop:20x20")]
)
def test_outlines_are_slices_of_the_whole_masks(tmp_path, out, turn, resize):
    (exif := Image.Exif())[0x0112] = turn
    put(tmp_path / "a.png", encoded(noise(0, 40, 64), exif=exif))
    options = {"annotations": "masks,semantic", "annotated_on": "unturned", "resize": resize}
    build(coco_file(tmp_path), tmp_path / "whole", **options)
    (whole,) = records(tmp_path / "whole").values()
    if not resize:
        drawn = Image.fromarray(coco.decode(coco.frPyObjects([TRIANGLE], 40, 64))[:, :, 0])
        drawn.getexif()[0x0112] = turn
        assert np.array_equal(whole["box_masks"][0], ImageOps.exif_transpose(drawn))
    build(coco_file(tmp_path), out, tile="18x18", tile_edges="pad", **options)
    masks, seen = dict(zip(whole["box_labels"], whole["box_masks"], strict=True)), set()
    for record in records(out).values():
        size = (18, 18)
        assert np.array_equal(record["image"], padded(window(whole["image"], record, size), size))
        assert np.array_equal(
            record["mask"], padded(window(whole["mask"], record, size), size, 255)
        )
        for label, mask in zip(record["box_labels"], record["box_masks"], strict=True):
            assert mask.any() and np.array_equal(
                mask, padded(window(masks[label], record, size), size)
            )
            seen.add(label)
    assert seen == {1, 2}


SHIP = [2, 6, 6, 2, 62, 58, 58, 62]


def ship_in(folder, format):
    """A thin one, along the diagonal of an image of 64 x 64."""
    put(folder / "images/a.png", noise(0, 64, 64))
    corners = np.reshape(SHIP, (-1, 2)).tolist()
    if format == "yolo":
        put(folder / "labels/a.txt", " ".join(["0", *(str(side / 64) for side in SHIP)]))
        return put(folder / "data.yaml", "train: images\nnames: [ship]\n")
    if format == "cvat":
        points = ";".join(f"{x},{y}" for x, y in corners)
        image = '<image name="images/a.png" width="64" height="64">'
        shape = f'<polygon label="ship" points="{points}"/>'
        return put(folder / "a.xml", f"<annotations>{image}{shape}</image></annotations>")
    if format == "labelme":
        shape = {"label": "ship", "points": corners, "shape_type": "polygon"}
        put(folder / "images/a.json", json.dumps({"imagePath": "a.png", "shapes": [shape]}))
        return folder / "images"
    ship = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 60, 60], "area": 448}
    described = {
        "images": [{"id": 1, "file_name": "images/a.png", "height": 64, "width": 64}],
        "annotations": [ship | {"segmentation": [SHIP]}],
        "categories": [{"id": 1, "name": "ship"}],
    }
    return put(folder / "coco.json", json.dumps(described))


@pytest.mark.parametrize("annotations", ["boxes", "masks"])
@pytest.mark.parametrize("format", ["coco", "yolo", "cvat", "labelme"])
def test_a_tile_has_the_box_of_the_outline_that_it_shows(tmp_path, out, format, annotations):
    manifest = ship_in(tmp_path / "in", format)
    options = {"annotations": annotations, "tile_keep": "annotated"}
    report = build(manifest, out, tile=32, **options)
    corners = [(record["tile/y"], record["tile/x"]) for record in records(out).values()]
    assert sorted(corners) == [(0, 0), (32, 32)]
    assert report.left_out == {"cut_object": 2, "empty_tile": 2}
    build(manifest, tmp_path / "strips", tile="16x64", **options)
    strips = {record["tile/y"]: record for record in records(tmp_path / "strips").values()}
    np.testing.assert_allclose(strips[16]["boxes"] * [16, 64, 16, 64], [[0, 12, 16, 36]], atol=1)


def test_only_annotated_tiles_are_kept_with_ids_of_their_own(tmp_path, out, tf):
    put(tmp_path / "a.jpg", noise(0, 40, 128))
    manifest = coco_file(tmp_path, (40, 128), "a.jpg")
    report = build(manifest, out, tile="40x32", tile_keep="annotated", schema="model-garden")
    assert (sorted(records(out)), report.left_out) == (
        ["a.jpg#y0_x0", "a.jpg#y0_x32"],
        {"empty_tile": 2},
    )
    stored = tf.data.TFRecordDataset(list(map(str, out.glob("v*/*.tfrecord")))).as_numpy_iterator()
    features = [tf.train.Example.FromString(it).features.feature for it in stored]
    assert len({int(it["image/source_id"].bytes_list.value[0]) for it in features}) == 2


def test_a_polygon_on_a_scene_too_large_for_pycocotools_is_still_drawn():
    far = outlines.polygon(np.add(TRIANGLE, 90_000).tolist())
    mask, lines = np.zeros((40, 64), np.uint8), 90_000 + np.arange(64)
    outlines.runs_in(far, (100_000, 100_000)).paint(mask, lines[:40], lines)
    assert np.array_equal(mask, coco.decode(coco.frPyObjects([TRIANGLE], 40, 64))[:, :, 0])


@pytest.fixture
def small_regions(monkeypatch):
    monkeypatch.setattr(scenes, "_REGION_BYTES", 20_000)


@pytest.mark.parametrize(
    ("depth", "dtype", "saving"),
    [
        (3, np.uint8, {"compression": "lzw", "photometric": "rgb"}),
        (7, np.uint16, {"compression": "zlib", "predictor": True, "planarconfig": "contig"}),
        (5, np.uint16, {"planarconfig": "separate", "byteorder": ">"}),
    ],
)
def test_a_scene_is_read_by_region_whatever_max_pixels(
    tmp_path, out, small_regions, depth, dtype, saving
):
    image, mask = noise(0, 150, 170, depth, dtype), noise(1, 150, 170, 1) % 3
    heights = noise(2, 300, 340, 1).astype(np.float32)
    saved = np.moveaxis(image, 2, 0) if saving.get("planarconfig") == "separate" else image
    tifffile.imwrite(
        tmp_path / "a.tif", saved, tile=(32, 48), **{"photometric": "minisblack"} | saving
    )
    tifffile.imwrite(tmp_path / "mask.tif", mask[:, :, 0], rowsperstrip=7)
    tifffile.imwrite(tmp_path / "dem.tif", heights[:, :, 0], tile=(16, 16))
    manifest = write_csv(
        tmp_path / "m.csv", [{"path": "a.tif", "mask": "mask.tif", "dem": "dem.tif"}]
    )
    options = {"channels": "keep", "dtype": "keep", "mask_column": "mask", "max_pixels": 2_000}
    report = build(
        manifest, out, tile="40x30", tile_overlap=9, image_columns="dem:values", **options
    )
    assert (report.written, report.records) == (1, 5 * 8)
    for record in records(out).values():
        top, left = 2 * record["tile/y"], 2 * record["tile/x"]
        assert np.array_equal(record["image"], window(image, record, (40, 30)))
        assert np.array_equal(record["mask"], window(mask, record, (40, 30)))
        assert np.array_equal(record["dem"], heights[top : top + 80, left : left + 60])
    assert validate(out, compare_sources=5).compared == 1


def test_a_pyramid_of_jpegs_gives_what_its_first_level_decodes_to(tmp_path, out, small_regions):
    image, path = noise(0, 128, 160), tmp_path / "in/slide.svs"
    path.parent.mkdir()
    with tifffile.TiffWriter(path) as file:
        file.write(image, tile=(32, 32), compression="jpeg", subifds=1)
        file.write(image[::2, ::2], tile=(32, 32), compression="jpeg", subfiletype=1)
    build(path.parent, out, tile=50, max_pixels=2_500)
    decoded = tifffile.imread(path)
    found = records(out)
    assert len(found) == 12
    assert all(np.array_equal(it["image"], window(decoded, it, (50, 50))) for it in found.values())


def test_regions_give_the_same_shards_as_the_whole(tmp_path, small_regions):
    (tmp_path / "tiled").mkdir(), (tmp_path / "strips").mkdir()
    for name, layout in (("tiled", {"tile": (16, 16)}), ("strips", {})):
        tifffile.imwrite(tmp_path / name / "a.tif", noise(0, 100, 164), **layout)
        manifest = coco_file(tmp_path / name, (100, 164), "a.tif")
        build(
            manifest,
            tmp_path / f"{name}-out",
            tile=24,
            tile_overlap=3,
            annotations="masks,semantic",
        )
    assert digests(tmp_path / "tiled-out") == digests(tmp_path / "strips-out")


def test_one_damaged_region_rejects_the_whole_scene(tmp_path, out, small_regions):
    put(tmp_path / "in/good.png", noise(0, 32, 32))
    tifffile.imwrite(
        path := tmp_path / "in/a.tif", noise(0, 160, 160), tile=(16, 16), compression="zlib"
    )
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].dataoffsets[-1]
    path.write_bytes((data := path.read_bytes())[:offset] + bytes(40) + data[offset + 40 :])
    report = build(path.parent, out, tile=32, max_rejects=1)
    assert [(it["key"], it["reason"]) for it in rejects(report)] == [("a.tif", "damaged")]
    assert list(records(out)) == ["good.png#y0_x0"]


def test_depth_is_judged_by_the_whole_scene_and_not_by_a_dark_region(tmp_path, out, small_regions):
    image = noise(0, 160, 160, 3, np.uint16)
    image[:100] //= 256
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", image, tile=(16, 16))
    assert build(tmp_path / "in", out, tile=32).records == 25
    tifffile.imwrite(tmp_path / "in/a.tif", image // 256, tile=(16, 16))
    with pytest.raises(DataError, match="narrow_range"):
        build(tmp_path / "in", out, tile=32)


@pytest.mark.parametrize("seed", range(30))
def test_each_tile_lies_in_exactly_one_region(seed):
    draw = np.random.default_rng(seed)
    size, tile = tuple(draw.integers(1, 90, 2).tolist()), draw.integers(1, 30, 2).tolist()
    given = {"tile": tile, "tile_overlap": int(draw.integers(min(tile)))}
    options = Options.parse(given | {"tile_edges": ("shift", "pad")[seed % 2]}).cuts
    whole = list(tiles.tiles_in(Rectangle(0, 0, *size), size, options))
    regions = tiles.regions(size, int(draw.integers(1, 60)), options)
    assert sorted(it for region in regions for it in tiles.tiles_in(region, size, options)) == whole
    covered = np.zeros(size, bool)
    for it in whole:
        it.of(covered)[:] = True
    assert covered.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": "8x8", "tile_overlap": 8}, "shorter side, which is 8"),
        ({"tile_edges": "pad"}, "does nothing without --tile"),
        ({"tile": "8x8", "tile_keep": "annotated"}, "needs objects or masks"),
        ({"tile": "0x8"}, "expected HxW"),
    ],
)
def test_what_cannot_be_tiled_is_refused(photos, out, options, message):
    with pytest.raises(UsageError, match=message):
        build(photos.manifest, out, **options)


def test_a_scene_that_cannot_be_cut_is_not_blamed_on_max_pixels(tmp_path, out, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_DERIVED_RECORDS", 20)

    def scene(name, *shape):
        tifffile.imwrite(tmp_path / name, np.ones(shape, np.uint8), tile=(16, 16))
        return name

    rows = [
        {"path": scene("good.tif", 64, 64), "mask": scene("mask.tif", 64, 64)},
        {"path": scene("vast.tif", 160, 160), "mask": scene("vast-mask.tif", 160, 160)},
        {"path": scene("pages.tif", 2, 64, 64), "mask": "mask.tif"},
        {"path": scene("a.tif", 64, 64), "mask": scene("small-mask.tif", 48, 48)},
        {"path": scene("b.tif", 64, 64), "mask": scene("cut-mask.tif", 64, 64)},
    ]
    put(tmp_path / "cut-mask.tif", (tmp_path / "cut-mask.tif").read_bytes()[:-300])
    options = {"tile": 32, "mask_column": "mask", "max_pixels": 2_000, "max_rejects": 4}
    report = build(write_csv(tmp_path / "m.csv", rows), out, **options)
    found = {reject["key"]: reject for reject in rejects(report)}
    assert {key: reject["reason"] for key, reject in found.items()} == {
        "vast.tif": "too_large",
        "pages.tif": "several_pages",
        "a.tif": "mask_size",
        "b.tif": "damaged",
    }
    assert "25 tiles, over the limit of 20" in found["vast.tif"]["detail"]
    assert found["b.tif"]["path"].endswith("cut-mask.tif")


@pytest.mark.parametrize(("pages", "depth"), [("channels", 5), ("first", 1)])
def test_an_ome_tiffs_channels_are_read_by_region(tmp_path, out, small_regions, pages, depth):
    image, path = noise(0, 128, 160, 5, np.uint16), put(tmp_path / "in/a.ome.tif", b"")
    planes, saving = np.moveaxis(image, 2, 0), {"tile": (32, 32), "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(planes, subifds=1, metadata={"axes": "CYX"}, **saving)
        file.write(planes[:, ::2, ::2], subfiletype=1, **saving)
    build(path.parent, out, tile=50, max_pixels=2_500, pages=pages, channels="keep", dtype="keep")
    found = records(out)
    assert len(found) == 12
    for record in found.values():
        assert np.array_equal(record["image"], window(image[:, :, :depth], record, (50, 50)))
