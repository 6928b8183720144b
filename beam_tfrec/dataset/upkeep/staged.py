"""What staging has left in a dataset's folder."""

from beam_tfrec import storage
from beam_tfrec.dataset_format import layout
from beam_tfrec.errors import Error
from beam_tfrec.parallel import fetch_ahead
from beam_tfrec.storage import indexes, paths, staging


def pack_folder(root: str) -> str:
    return paths.join(root, layout.WORK, staging.PACKS)


def packs(root: str) -> list[str]:
    return list(storage.walk(pack_folder(root)))


def dead_indexes(root: str) -> list[str]:
    """Those whose source is gone or has changed."""
    listed = list(storage.walk(paths.join(root, layout.WORK, staging.INDEXES)))
    return [
        path for path, is_dead in zip(listed, fetch_ahead(_is_dead, listed), strict=True) if is_dead
    ]


def _is_dead(index: str) -> bool:
    try:
        owner = indexes.owner_of(index)
        found = storage.stat(owner.path) if owner else None
    except Error:
        return False
    return not (owner and found and found.stamp == owner.stamp)
