"""Where the content of an archive starts, and the keys of what it holds."""

from beam_tfrec import storage
from beam_tfrec.manifest import names
from beam_tfrec.manifest.cells import is_image_name
from beam_tfrec.model.splits import split_of_folder
from beam_tfrec.storage import paths

_LOOKED_AT = 100


def unwrapped(path: str) -> str:
    """The path at which an archive's content starts. Any other path is returned as it is.

    Most archives hold one folder, which is then the folder that they unpack to. A lone folder
    stays a class, or a split, unless it is named like the archive.
    """
    if not storage.is_archive(path):
        return path
    stem = storage.ARCHIVE_SUFFIX.split(paths.name(path))[0]
    archive = path
    while len(inside := _visible(path)) == 1 and inside[0].is_folder:
        name, below = inside[0].name, _visible(paths.join(path, inside[0].name))
        is_class = all(not child.is_folder and is_image_name(child.name) for child in below)
        is_there = path != archive and paths.name(path) == stem
        if name != stem and (is_there or is_class or split_of_folder(name)):
            break
        path = paths.join(path, name)
    return path


def as_unpacked(key: str, path: str) -> str:
    """The key that the file at `path` would have once unpacked: a.zip/1.jpg is a/1.jpg."""
    if not storage.ARCHIVE_SUFFIX.search(key):
        return key
    root = path.removesuffix(key)
    for suffix in reversed(list(storage.ARCHIVE_SUFFIX.finditer(key))):
        folder, rest = key[: suffix.start()], key[suffix.end() :]
        if rest and storage.is_archive(root + key[: suffix.end()]):
            wrapper = f"/{paths.name(folder)}/"
            key = folder + (rest[len(wrapper) - 1 :] if rest.startswith(wrapper) else rest)
    return key


def _visible(folder: str) -> list[storage.Child]:
    listed = storage.children(folder, _LOOKED_AT)
    return [child for child in listed if not names.is_hidden(child.name)]
