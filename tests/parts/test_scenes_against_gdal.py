"""GDAL, through rasterio, writes each GeoTIFF, and says what its tiles and resizes hold."""

import numpy as np
import pytest
import tifffile

from beam_tfrec import DataError
from beam_tfrec.building.derived import scenes
from tests.support.data import build, noise, put, records, smooth, write_csv

# rasterio warns of its own use of another library.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

AS_IT_IS = {"channels": "keep", "dtype": "keep"}
LOWEST = float(np.finfo(np.float32).min)
MARKS = [
    ("float32", -9999),
    ("float32", LOWEST),
    ("float32", np.nan),
    ("int16", -32768),
    ("int16", 32767),
    ("uint16", 0),
]


def geotiff(path, pixels, nodata=None, **creation):
    import rasterio

    path.parent.mkdir(exist_ok=True)
    height, width, count = pixels.shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    layout = {"driver": "GTiff", "tiled": True, "blockxsize": 32, "blockysize": 32}
    if creation.get("driver") == "COG":
        layout = {"blocksize": 128}
    shape = {"height": height, "width": width, "count": count, "dtype": pixels.dtype}
    with rasterio.open(path, "w", nodata=nodata, **shape | place | layout | creation) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return path


def by_gdal(path, top=None, left=0, side=0, **reading):
    import rasterio

    if top is not None:
        reading |= {"window": ((top, top + side), (left, left + side)), "boundless": True}
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(**reading), 0, 2)


def heights(dtype, nodata):
    """With a hole that takes in whole blocks of the file, and has a ragged edge."""
    pixels = (noise(0, 96, 112, 1).astype(int) + 100).astype(dtype)
    pixels[:67, :41] = pixels[80, 90] = nodata
    return pixels


@pytest.mark.readers
@pytest.mark.parametrize(
    ("pixels", "creation"),
    [
        (smooth(150, 170), {"compress": "jpeg", "photometric": "ycbcr"}),
        (smooth(150, 170), {"compress": "jpeg", "interleave": "band"}),
        (smooth(150, 170), {"compress": "webp"}),
        (smooth(300, 170), {"driver": "COG", "compress": "jpeg"}),
        (noise(0, 300, 170, 4, np.uint16), {"driver": "COG", "compress": "deflate"}),
        (noise(0, 150, 170, 7, np.uint16), {"compress": "zstd", "predictor": 2}),
        (noise(0, 150, 170, 5, np.int16), {"compress": "lzw", "interleave": "band"}),
        (noise(0, 150, 170, 1).astype(np.float32), {"compress": "deflate", "predictor": 3}),
        (noise(0, 150, 170, 2).astype(np.float32), {"compress": "lerc"}),
        (noise(0, 150, 170, 3, np.uint16) >> 4, {"nbits": 12, "bigtiff": "yes"}),
        (noise(0, 150, 170, 2, np.uint16), {"endianness": "big", "tiled": False}),
    ],
)
def test_tiles_are_gdals_windows(tmp_path, out, monkeypatch, pixels, creation):
    monkeypatch.setattr(scenes, "_REGION_BYTES", 60_000)
    path = geotiff(tmp_path / "in/a.tif", pixels, **creation)
    build(path.parent, out, tile=70, **AS_IT_IS)
    found = records(out)
    assert len(found) >= 9
    # Two builds of a lossy codec may round differently.
    tolerance = 4 if creation.get("compress") in ("jpeg", "webp") else 0
    for record in found.values():
        theirs = by_gdal(path, record["tile/y"], record["tile/x"], 70)
        assert record["image"].dtype == theirs.dtype
        np.testing.assert_allclose(record["image"].astype(float), theirs, rtol=0, atol=tolerance)


@pytest.mark.readers
@pytest.mark.parametrize(("dtype", "nodata"), MARKS)
def test_padding_and_absent_blocks_are_nodata(tmp_path, out, dtype, nodata):
    pixels = heights(dtype, nodata)
    path = geotiff(tmp_path / "a.tif", pixels, nodata, sparse_ok=True, compress="deflate")
    with tifffile.TiffFile(path) as file:
        assert 0 in file.pages[0].databytecounts
    table = write_csv(tmp_path / "m.csv", [{"path": "a.tif", "dem": "a.tif"}])
    options = AS_IT_IS | {"image_columns": "dem:values"}
    report = build(table, out, tile=64, tile_edges="pad", **options)
    assert report.records == 4 and report.conversions["nodata"]
    for record in records(out).values():
        theirs = by_gdal(path, record["tile/y"], record["tile/x"], 64)
        np.testing.assert_array_equal(record["image"], theirs)
        np.testing.assert_array_equal(record["dem"], theirs)
    build(table, tmp_path / "whole", resize="pad:112x112", **options)
    whole, theirs = records(tmp_path / "whole")["a.tif"], by_gdal(path, 0, 0, 112)
    np.testing.assert_array_equal(whole["image"], np.roll(theirs, 8, axis=0))
    np.testing.assert_array_equal(whole["dem"], np.roll(theirs, 8, axis=0))


@pytest.mark.readers
@pytest.mark.parametrize("size", [(24, 14), (36, 42)])
@pytest.mark.parametrize(("dtype", "nodata"), MARKS)
def test_a_resize_is_gdals_average(tmp_path, out, dtype, nodata, size):
    from rasterio.enums import Resampling

    path = geotiff(tmp_path / "in/a.tif", heights(dtype, nodata), nodata)
    build(path.parent, out, resize="stretch:{}x{}".format(*size), **AS_IT_IS)
    theirs = by_gdal(path, out_shape=(1, *size), resampling=Resampling.average)
    tolerance = 1e-3 if dtype == "float32" else 1
    np.testing.assert_allclose(records(out)["a.tif"]["image"], theirs, rtol=0, atol=tolerance)


@pytest.mark.readers
@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
@pytest.mark.parametrize("layout", [{}, {"interleave": "band"}, {"tiled": False}])
@pytest.mark.parametrize("bands", [1, 3])
def test_nan_survives_lerc(tmp_path, out, compress, layout, bands):
    pixels = noise(0, 70, 80, bands).astype(np.float32)
    pixels[5:9, 3:50] = pixels[40:45, 60:, 0] = np.nan
    path = geotiff(tmp_path / "in/a.tif", pixels, compress=compress, **layout)
    build(path.parent, out, **AS_IT_IS)
    np.testing.assert_array_equal(records(out)["a.tif"]["image"], by_gdal(path))
    np.testing.assert_array_equal(records(out)["a.tif"]["image"], pixels)


@pytest.mark.readers
@pytest.mark.parametrize(("dtype", "nodata"), MARKS)
def test_a_tile_of_nodata_is_blank(tmp_path, out, dtype, nodata):
    path = geotiff(tmp_path / "in/a.tif", heights(dtype, nodata)[:, :96], nodata)
    build(path.parent, out, tile=32, tile_keep="nonblank", **AS_IT_IS)
    corners = [(top, left) for top in (0, 32, 64) for left in (0, 32, 64)]
    theirs = {corner for corner in corners if by_gdal(path, *corner, 32, masked=True).count()}
    assert len(theirs) == 7
    assert {(tile["tile/y"], tile["tile/x"]) for tile in records(out).values()} == theirs


@pytest.mark.readers
@pytest.mark.parametrize(
    ("dtype", "nodata", "drawn", "ignored"),
    [
        ("uint8", 99, 1, 255),
        ("uint8", 99, 255, 255),
        ("uint8", 255, 1, 300),
        ("int16", -9999, 1, 255),
        ("float32", np.nan, 1, 255),
    ],
)
def test_a_masks_nodata_is_ignored(tmp_path, out, monkeypatch, dtype, nodata, drawn, ignored):
    monkeypatch.setattr(scenes, "_REGION_BYTES", 4_000)
    pixels = np.zeros((64, 64, 1), dtype)
    pixels[:40], pixels[50:, 40:] = nodata, drawn
    geotiff(tmp_path / "a.tif", noise(0, 64, 64))
    path = geotiff(tmp_path / "b.tif", pixels, nodata)
    table = write_csv(tmp_path / "m.csv", [{"path": "a.tif", "mask": "b.tif"}])
    options = {"mask_column": "mask"} | ({} if ignored == 255 else {"ignore_index": ignored})
    masked = by_gdal(path, masked=True)
    theirs = np.where(masked.mask, ignored, masked.data > 0)
    build(table, out, tile=32, tile_keep="annotated", **options)
    (tile,) = records(out).values()
    np.testing.assert_array_equal(tile["mask"], theirs[32:, 32:])
    build(table, tmp_path / "whole", **options)
    np.testing.assert_array_equal(records(tmp_path / "whole")["a.tif"]["mask"], theirs)


@pytest.mark.parametrize(("nodata", "drawn"), [(0, 1), (0, 255), (255, 255)])
def test_a_masks_background_or_its_only_class_is_not_ignored(tmp_path, out, nodata, drawn):
    put(tmp_path / "a.png", noise(0, 8, 8))
    marked(tmp_path / "b.tif", np.eye(8, dtype=np.uint8) * drawn, nodata)
    table = write_csv(tmp_path / "m.csv", [{"path": "a.png", "mask": "b.tif"}])
    build(table, out, mask_column="mask")
    np.testing.assert_array_equal(records(out)["a.png"]["mask"][:, :, 0], np.eye(8))


def marked(path, pixels, nodata):
    tifffile.imwrite(put(path, b""), pixels, extratags=[(42113, "s", 0, str(nodata), True)])
    return path.parent


@pytest.mark.parametrize("filter", ["area", "bilinear"])
@pytest.mark.parametrize("resize", ["stretch:4x4", "stretch:40x40", "pad:6x10"])
def test_nodata_is_never_mixed_into_heights(tmp_path, out, resize, filter):
    pixels = np.full((16, 16), 100, np.float32)
    pixels[:, :7] = -9999
    folder = marked(tmp_path / "in/a.tif", pixels, -9999)
    report = build(folder, out, resize=resize, resize_filter=filter, **AS_IT_IS)
    assert np.unique(records(out)["a.tif"]["image"].round(3)).tolist() == [-9999, 100]
    assert report.conversions == {"nodata": 1}


def test_nodata_is_no_part_of_an_images_range(tmp_path, out):
    pixels = np.array([[65535, 1000, 1100, 1500]], np.uint16)
    folder = marked(tmp_path / "in/a.tif", pixels, 65535)
    with pytest.raises(DataError, match="narrow_range"):
        build(folder, out)
    build(folder, out, dicom_window="minmax", channels="gray")
    assert records(out)["a.tif"]["image"].ravel().tolist() == [0, 0, 51, 255]
