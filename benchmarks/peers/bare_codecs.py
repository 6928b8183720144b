"""A floor: the codecs' own calls, on every core. It keeps and writes nothing: MANIFEST WORK"""

import csv
import ctypes
import multiprocessing
import sys
from contextlib import suppress

import imagecodecs
import simplejpeg


def by_area(pixels, size):
    import cv2

    cv2.setNumThreads(0)
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)


def by_bilinear(pixels, size):
    from beam_tfrec.images.pixels import bilinear

    return bilinear.scaled(pixels, size)


def shrink(data, scale, size=None, quality=95):
    pixels = simplejpeg.decode_jpeg(data)
    size = size or [round(side * 256 / min(pixels.shape[:2])) for side in pixels.shape[:2]]
    simplejpeg.encode_jpeg(scale(pixels, size), quality, colorsubsampling="420")


WORK = {
    "png": imagecodecs.png_decode,
    "check": lambda data: simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1),
    "area": lambda data: shrink(data, by_area),
    "bilinear": lambda data: shrink(data, by_bilinear),
    "square": lambda data: shrink(data, by_bilinear, (256, 256), 75),
}


def work_on(path):
    with open(path, "rb", buffering=0) as file:
        WORK[sys.argv[2]](file.read())


with suppress(AttributeError):
    # As in our workers, glibc keeps an image's memory for the next.
    ctypes.CDLL(None).mallopt(-3, 32 << 20)
    ctypes.CDLL(None).mallopt(-1, 64 << 20)
with open(sys.argv[1]) as manifest, multiprocessing.get_context("fork").Pool() as pool:
    pool.map(work_on, [row["path"] for row in csv.DictReader(manifest)], chunksize=100)
