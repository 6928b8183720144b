"""Short patterns for --ignore-files."""

import fnmatch
import glob
import os
from collections import Counter, defaultdict
from collections.abc import Collection

from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import extension_of
from beam_tfrec.storage import paths


def globs_for(listing: Survey, files: Collection[str], kept: Collection[str]) -> list[str]:
    """Few patterns for --ignore-files that name all of `files`, and none that is `kept`."""
    by_extension: dict[str, list[str]] = defaultdict(list)
    for path in sorted(files):
        by_extension[extension_of(paths.name(path))].append(listing.relative(path))
    spared = [listing.relative(file) for file in kept]
    spared += [
        listing.relative(folder.file(name))
        for folder in listing.index.folders[:1000]
        for name in folder.images.spread(3)
    ]

    def is_safe(pattern: str) -> bool:
        forms = [*spared, *map(paths.name, spared)]
        return not fnmatch.filter(forms, pattern)

    found: list[str] = []
    for extension, listed in by_extension.items():
        ending = glob.escape(
            os.path.commonprefix([paths.name(file)[::-1] for file in listed])[::-1]
        )
        folders = Counter(file.rpartition("/")[0] for file in listed)
        in_folders = [f"{glob.escape(parent)}/*{ending}".lstrip("/") for parent in folders]
        by_name = {f"*{glob.escape(paths.name(parent))}/*{ending}" for parent in folders}
        by_ending = [f"*{extension}"] if extension and ending.endswith(extension) else []
        choices = [by_ending, in_folders]
        choices += [sorted(by_name), [f"*{ending}"]]
        safe = [choice for choice in choices if 0 < len(choice) <= 6 and all(map(is_safe, choice))]
        each = (listing.glob_for(listing.root.file(file)) for file in listed)
        found += safe[0] if safe and len(listed) > 2 else each
    return found
