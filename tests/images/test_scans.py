"""DICOM and HEIC. The right values are worked out by hand, or by the formats' own libraries."""

import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from beam_tfrec.errors import Reject
from beam_tfrec.images import extras
from beam_tfrec.images.load import load_image
from beam_tfrec.options import Options
from tests.support.data import build, current, encoded, noise, put, records, rejects, shards, smooth
from tests.support.scans import dicom, heic

KEEP = {"channels": "keep", "dtype": "keep"}
RAMP = np.arange(0, 4096, 16, np.uint16).reshape(8, 32)
CT = {"bits": 12, "RescaleSlope": 1, "RescaleIntercept": -1024}


def load(data, **options):
    return load_image(data, Options.parse(options).pixels, 10**6, set()).pixels.squeeze()


def same(found, expected):
    return found.dtype == expected.dtype and np.array_equal(found, expected)


def test_rescale_sign_and_inversion():
    signed = RAMP.astype(np.int16) - 2048
    assert same(load(dicom(RAMP, **CT), **KEEP), RAMP.astype(np.int16) - 1024)
    assert same(load(dicom(signed, bits=12), **KEEP), signed)
    assert same(load(dicom(RAMP, RescaleSlope=0.5), **KEEP), RAMP.astype(np.float32) / 2)
    assert same(load(dicom(RAMP * 16, RescaleIntercept=-1), **KEEP), RAMP.astype(np.int32) * 16 - 1)
    assert same(load(dicom(RAMP, "MONOCHROME1", 12), **KEEP), 4095 - RAMP)
    assert same(load(dicom(RAMP, bits=12), channels="gray"), (RAMP // 16).astype(np.uint8))
    with pytest.raises(Reject, match="--dicom-window"):
        load(dicom(RAMP, **CT))


def test_an_enhanced_file_has_its_rescale_with_each_frame():
    rescale, group = pydicom.Dataset(), pydicom.Dataset()
    rescale.RescaleSlope, rescale.RescaleIntercept = 2, -5
    group.PixelValueTransformationSequence = [rescale]
    frames = np.stack([RAMP, RAMP // 2])
    data = dicom(frames, "MONOCHROME2", 12, PerFrameFunctionalGroupsSequence=[group, group])
    assert same(load(data, pages="first", **KEEP), RAMP.astype(np.int16) * 2 - 5)


def test_windows_agree_with_pydicom():
    data = dicom(RAMP, **CT, WindowCenter=[40, 500], WindowWidth=[400, 2000])
    file = pydicom.dcmread(io.BytesIO(data))
    theirs = pydicom.pixels.apply_windowing(RAMP - 1024.0, file)
    expected = np.rint((theirs + 1024) / 4095 * 255).astype(np.uint8)
    for window in ("header", "40,400", (40, 400)):
        assert same(load(data, channels="gray", dicom_window=window), expected)
    inverted = dicom(RAMP, "MONOCHROME1", **CT)
    assert same(load(inverted, channels="gray", dicom_window="40,400"), 255 - expected)
    wide = load(data, channels="gray", dtype="uint16", dicom_window="minmax")
    assert same(wide, RAMP // 16 * 257)
    with pytest.raises(Reject, match="gives no window"):
        load(inverted, dicom_window="header")


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.RLELossless, lambda _: None),
        (uid.DeflatedExplicitVRLittleEndian, lambda _: None),
        (uid.ImplicitVRLittleEndian, lambda _: None),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLosslessSV1, lambda it: imagecodecs.ljpeg_encode(it, bitspersample=12)),
        (uid.JPEG2000Lossless, lambda it: encoded(it, "JPEG2000", no_jp2=True)),
    ],
)
def test_lossless_syntaxes_with_and_without_a_sign(syntax, encode):
    for pixels in (RAMP, RAMP.astype(np.int16) - 2048):
        data = dicom(pixels, bits=12, syntax=syntax, frame=encode(pixels.view(np.uint16) & 4095))
        assert same(load(data, **KEEP), pixels)
        with pytest.raises(Reject, match=r"cut|damaged"):
            load(data[:-40], **KEEP)


def test_colour_is_converted_once():
    pixels = smooth(32, 48)
    jpeg = encoded(pixels, "JPEG", quality=98)
    lossy = dicom(
        pixels, syntax=uid.JPEGBaseline8Bit, frame=jpeg, PhotometricInterpretation="YBR_FULL_422"
    )
    assert same(load(lossy), np.asarray(Image.open(io.BytesIO(jpeg))))
    ybr = np.asarray(Image.fromarray(pixels).convert("YCbCr"))
    assert np.abs(load(dicom(ybr, "YBR_FULL")).astype(int) - pixels).max() <= 3
    with pytest.raises(Reject, match="differ in size"):
        load(dicom(pixels[:8], syntax=uid.JPEGBaseline8Bit, frame=jpeg))
    with pytest.raises(Reject, match="MPEG2"):
        load(dicom(pixels, syntax=uid.MPEG2MPML, frame=b"video!"))


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_heic_is_turned_once(orientation, turns):
    pixels = smooth(64, 96)
    found = load(heic(pixels, orientation))
    assert np.abs(found.astype(int) - np.rot90(pixels, turns)).mean() < 3


def test_only_the_rows_that_use_an_extra_follow_its_version(tmp_path, out, monkeypatch):
    folder = put(tmp_path / "scans/a/1.png", noise(0)).parents[1]
    put(folder / "a/no-extension", dicom(RAMP, bits=12))
    put(folder / "b/2.heic", heic(smooth(64, 64)))
    versions = {}
    monkeypatch.setattr(extras, "version", versions.get)
    details = sorted(it["detail"] for it in rejects(build(folder, out, max_rejects=2)))
    assert "beam_tfrec[medical]" in details[0] and "beam_tfrec[heif]" in details[1]

    versions |= {"pydicom": "3", "pillow-heif": "1"}
    assert build(folder, out).decoded == 2
    versions["pydicom"] = "4"
    assert build(folder, out).decoded == 1
    assert build(folder, out).status == "unchanged"
    assert len(records(out)) == 3 and b"Doe" not in shards(out)[0].read_bytes()
    assert build(folder, out, dicom_window="minmax").decoded == 3
    assert '"pydicom": "4"' in (current(out) / "dataset.json").read_text()
