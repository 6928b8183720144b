"""Files on local disks, S3, GCS and Azure behind one set of functions.

A zip or tar file reads as a folder. A missing file is a FileNotFoundError. Any other fault is
retried with back-off where that can help, and then becomes a RunError, so that it is never taken
for bad data.
"""

from beam_tfrec.storage.archives.members import DamagedMember
from beam_tfrec.storage.clients import account_of, configure, environment_settings
from beam_tfrec.storage.files import (
    clone,
    copy,
    create,
    delete,
    link,
    remove_empty_folders,
    swap,
    withdraw,
    write,
)
from beam_tfrec.storage.local import own_stamp
from beam_tfrec.storage.reading import (
    ARCHIVE_SUFFIX,
    archive_of,
    children,
    hidden_members,
    is_archive,
    is_in_archive,
    open_read,
    read,
    read_range,
    read_stamped,
    reduce_children,
    stat,
    stats_in,
)
from beam_tfrec.storage.retry import back_off
from beam_tfrec.storage.search import expand, is_folder, near_match, walk, why_missing
from beam_tfrec.storage.stamps import stamps_of
from beam_tfrec.storage.store import Child, Stat, TooLarge

__all__ = [
    "ARCHIVE_SUFFIX",
    "Child",
    "DamagedMember",
    "Stat",
    "TooLarge",
    "account_of",
    "archive_of",
    "back_off",
    "children",
    "clone",
    "configure",
    "copy",
    "create",
    "delete",
    "environment_settings",
    "expand",
    "hidden_members",
    "is_archive",
    "is_folder",
    "is_in_archive",
    "link",
    "near_match",
    "open_read",
    "own_stamp",
    "read",
    "read_range",
    "read_stamped",
    "reduce_children",
    "remove_empty_folders",
    "stamps_of",
    "stat",
    "stats_in",
    "swap",
    "walk",
    "why_missing",
    "withdraw",
    "write",
]
