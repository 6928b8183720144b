"""A disk whose stamps miss an edit that keeps a file's size and time."""

from beam_tfrec.storage.local import _size_and_stamp, own_stamp


def frozen_stamp(found, path):
    size, stamp = _size_and_stamp(found, path)
    return size, own_stamp(stamp)
