"""The versions of the libraries that decide a record's bytes."""

import functools
import importlib

from beam_tfrec.images import extras
from beam_tfrec.images.pixels import bilinear

# The name that each library is installed under, and the name that it is imported under.
LIBRARIES = {
    "imagecodecs": "imagecodecs",
    "isal": "isal",
    "numpy": "numpy",
    "opencv-python-headless": "cv2",
    "pillow": "PIL",
    "simplejpeg": "simplejpeg",
    "tifffile": "tifffile",
}


@functools.cache
def library_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {}
    for name, module in LIBRARIES.items():
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = importlib.import_module(module).__version__
    return versions


def pinned_versions() -> dict[str, str]:
    """Returns the versions that workers install, so that they write what this machine would."""
    resizer = extras.version(bilinear.LIBRARY)
    return (
        library_versions() | extras.installed() | ({bilinear.LIBRARY: resizer} if resizer else {})
    )
