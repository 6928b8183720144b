"""Short patterns for --ignore-files."""

import fnmatch
import glob
import os
from collections import Counter, defaultdict
from collections.abc import Collection

from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.folders.tree import extension_of
from beam_tfrec.storage import paths


def globs_for(survey: Survey, files: Collection[str], kept: Collection[str]) -> list[str]:
    """Few patterns for --ignore-files that name all of `files`, and none that is `kept`."""
    by_extension: dict[str, list[str]] = defaultdict(list)
    for path in sorted(files):
        by_extension[extension_of(paths.name(path))].append(survey.relative(path))
    spared = [survey.relative(it) for it in kept]
    spared += [
        survey.relative(folder.file(name))
        for folder in survey.index.folders[:1000]
        for name in folder.images.spread(3)
    ]

    def is_safe(pattern: str) -> bool:
        forms = [*spared, *map(paths.name, spared)]
        return not fnmatch.filter(forms, pattern)

    found: list[str] = []
    for extension, listed in by_extension.items():
        ending = glob.escape(os.path.commonprefix([paths.name(it)[::-1] for it in listed])[::-1])
        folders = Counter(it.rpartition("/")[0] for it in listed)
        in_folders = [f"{glob.escape(it)}/*{ending}".lstrip("/") for it in folders]
        by_name = {f"*{glob.escape(paths.name(it))}/*{ending}" for it in folders}
        choices = [[f"*{extension}"] * ending.endswith(extension) * bool(extension), in_folders]
        choices += [sorted(by_name), [f"*{ending}"]]
        safe = [it for it in choices if 0 < len(it) <= 6 and all(map(is_safe, it))]
        each = (survey.glob_for(survey.root.file(it)) for it in listed)
        found += safe[0] if safe and len(listed) > 2 else each
    return found
