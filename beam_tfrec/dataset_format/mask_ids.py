"""Whether the values of a dataset's masks are known to be the ids of its `categories`."""

from collections.abc import Iterable

from beam_tfrec.dataset_format.metadata import Metadata, Version
from beam_tfrec.dataset_format.table import Entry, read_table


def color_names(metadata: Metadata) -> dict[int, str]:
    """Returns the name that a table of colours gave to each value of the masks."""
    colors = metadata.schema.of_fields.get("mask", {}).get("colors", ())
    return {number: name for number, (*_, name) in enumerate(colors) if name}


def masks_hold_categories(metadata: Metadata, entries: Iterable[Entry]) -> bool:
    """Beside objects, the categories are those of the objects, and a mask's file may mean others.

    So the masks must have been painted from those objects, or have names of their own that agree.
    Only the `entries` of the row tables say what a record was made from.
    """
    names = color_names(metadata)
    if names and names.items() <= metadata.category_names.items():
        return True
    for entry in entries:
        if entry.source and entry.source.get("mask_path"):
            # A dataset's rows all have objects, or none has.
            return "annotations" not in entry.source
    return True


def has_masks_of_its_categories(version: Version) -> bool:
    """Whether a version has masks whose values are the ids of its categories."""
    metadata = version.metadata
    if not any("mask" in split.arrays for split in metadata.splits.values()):
        return False
    tables = ((version.table_path(shard), shard.table_digest) for shard in metadata.shards)
    return masks_hold_categories(
        metadata, (entry for table in tables for entry in read_table(*table))
    )
