"""A folder with no images that is one table, in the many files that Spark or BigQuery writes."""

import re
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.manifest import names
from beam_tfrec.manifest.chunks import Manifest
from beam_tfrec.manifest.folders.evidence import FileClassifier
from beam_tfrec.manifest.folders.layout_match import (
    PASSED_OVER,
    TABLE,
    Ambiguity,
    ImageUsage,
    LayoutMatch,
)
from beam_tfrec.manifest.folders.listing.folder_listing import FolderListing
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.tables.columns import implied
from beam_tfrec.model.splits import short_name, split_in, usual_name
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_TABLE_FILE = re.compile(r".*\.(?:parquet|(?:[ct]sv|jsonl?|ndjson)(?:\.gz)?)", re.IGNORECASE)
_NUMBERED_PART = re.compile(r"part[-_.]?\d.*|.*\d{12}\.[a-z.]+|.*\d-of-\d.*|.*\.parquet")
_BARE_PART = re.compile(r"(?:part-(?:[mr]-)?\d{5}|(?:[^.]*\D)?\d{12})(?:\.gz)?")


def read(listing: FolderListing, classifier: FileClassifier) -> LayoutMatch | None:
    if listing.root.images_below:
        return None
    # As in Hadoop, names such as _SUCCESS and _temporary/ are the writer's own.
    marks = {path for path in listing.files() if re.search(r"(^|/)_", listing.relative(path))}
    others = marks | set(listing.options.tables.join)
    files = [path for path in listing.files() if path not in others and _is_a_part(listing, path)]
    if not files:
        return None

    def chunks(usage: ImageUsage) -> Iterator[Manifest]:
        manifests = [
            listing.manifest._replace(
                path=path,
                part=file_number,
                split=listing.manifest.split or _split_of(listing, path),
                is_alone=listing.manifest.is_alone and len(files) == 1,
            )
            for file_number, path in enumerate(files)
        ]
        return iter(with_base(manifests, listing.root.path, listing.options))

    claims = dict.fromkeys(marks, PASSED_OVER) | dict.fromkeys(files, TABLE)
    description = f"one table in {counted(len(files), 'file')}"
    return LayoutMatch(description, claims, chunks, _on_several_tables(listing, files))


def _is_a_part(listing: FolderListing, path: str) -> bool:
    name = paths.name(path)
    if _BARE_PART.fullmatch(name):
        # Only a file that is named as a table gets its partitions as columns.
        return not implied.folder_cells(path, listing.root.path)
    if names.is_document(name) or not _TABLE_FILE.fullmatch(name):
        return False
    return bool(_NUMBERED_PART.fullmatch(name) or implied.folder_cells(path, listing.root.path))


def _split_of(listing: FolderListing, path: str) -> str | None:
    """The split of a file. Training files get none, so that --splits divides their rows."""
    if listing.options.columns.split_column or implied.has_a_split(path, listing.root.path):
        return None
    named = split_in(names.stem(paths.name(path)))
    folder = listing.folder_at(paths.parent(path)) or listing.root
    split = short_name(named.word) if named else folder.split
    return None if usual_name(split) == "train" else split


def _on_several_tables(listing: FolderListing, files: list[str]) -> list[Ambiguity]:
    """An ambiguity unless the files lie in one folder, but for partitions and splits."""
    homes: dict[tuple[str, ...], str] = {}
    for folder in filter(None, map(listing.folder_at, map(paths.parent, files))):
        own = tuple(name for name in folder.parts if "=" not in name and not split_in(name))
        homes.setdefault(own, listing.relative(folder.path) or ".")
    if len(homes) < 2:
        return []
    first, second, *_ = homes.values()
    why = (
        f"{first}/ and {second}/ may hold different tables. Give each folder that you want as a "
        "separate input."
    )
    return [Ambiguity(why)]


def with_base(files: list[Manifest], top: str, options: Options) -> list[Manifest]:
    """The files, with the folder at which their relative paths start.

    That may be beside each file, at the top of the table, or beside the table.
    """
    if options.columns.image_root or options.tables.join:
        return files
    for base in (None, top, paths.parent(top)):
        image = _first_image((file._replace(base=base) for file in files), options)
        if image is None or paths.is_url(image) or storage.stat(image):
            return [_starting_at(file, base) for file in files] if base else files
    return files


def _starting_at(file: Manifest, base: str) -> Manifest:
    """The file with its paths starting at `base`.

    Keys start there too, or they would change when the project moves.
    """
    return file._replace(base=base, key_root=paths.common_folder([file.key_root, base]))


def _first_image(files: Iterator[Manifest], options: Options) -> str | None:
    for file in files:
        for chunk in scan_file(file, options):
            for batch in chunk.parse(options):
                if batch.rows:
                    return batch.rows[0].path
    return None
