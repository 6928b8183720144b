"""A folder with no images that is one table, in the many files that Spark or BigQuery writes."""

import re
from collections.abc import Iterator

from beam_tfrec import storage
from beam_tfrec.manifest import names
from beam_tfrec.manifest.folders.evidence import Judge
from beam_tfrec.manifest.folders.reading import PASSED_OVER, TABLE, Doubt, Ledger, Reading
from beam_tfrec.manifest.folders.survey import Survey
from beam_tfrec.manifest.formats import scan_file
from beam_tfrec.manifest.parts import Manifest
from beam_tfrec.manifest.tables import implied
from beam_tfrec.model.splits import short_name, split_in, usual_name
from beam_tfrec.model.text import counted
from beam_tfrec.options import Options
from beam_tfrec.storage import paths

_TABLE_FILE = re.compile(r".*\.(?:parquet|(?:[ct]sv|jsonl?|ndjson)(?:\.gz)?)", re.IGNORECASE)
_NUMBERED_PART = re.compile(r"part[-_.]?\d.*|.*\d{12}\.[a-z.]+|.*\d-of-\d.*|.*\.parquet")
_BARE_PART = re.compile(r"(?:part-(?:[mr]-)?\d{5}|(?:[^.]*\D)?\d{12})(?:\.gz)?")


def read(survey: Survey, judge: Judge) -> Reading | None:
    if survey.root.images_below:
        return None
    # As in Hadoop, names such as _SUCCESS and _temporary/ are the writer's own.
    marks = {path for path in survey.files() if re.search(r"(^|/)_", survey.relative(path))}
    others = marks | set(survey.options.tables.join)
    files = [path for path in survey.files() if path not in others and _is_a_part(survey, path)]
    if not files:
        return None

    def parts(ledger: Ledger) -> Iterator[Manifest]:
        manifests = [
            survey.manifest._replace(
                path=path,
                part=part,
                split=survey.manifest.split or _split_of(survey, path),
                is_alone=survey.manifest.is_alone and len(files) == 1,
            )
            for part, path in enumerate(files)
        ]
        return iter(with_base(manifests, survey.root.path, survey.options))

    claims = dict.fromkeys(marks, PASSED_OVER) | dict.fromkeys(files, TABLE)
    description = f"one table in {counted(len(files), 'file')}"
    return Reading(description, claims, parts, _on_several_tables(survey, files))


def _is_a_part(survey: Survey, path: str) -> bool:
    name = paths.name(path)
    if _BARE_PART.fullmatch(name):
        # Only a file that is named as a table gets its partitions as columns.
        return not implied.folder_cells(path, survey.root.path)
    if names.is_document(name) or not _TABLE_FILE.fullmatch(name):
        return False
    return bool(_NUMBERED_PART.fullmatch(name) or implied.folder_cells(path, survey.root.path))


def _split_of(survey: Survey, path: str) -> str | None:
    """As for shards, training rows get none, so that --splits divides them."""
    if survey.options.columns.split_column or implied.has_a_split(path, survey.root.path):
        return None
    named = split_in(names.stem(paths.name(path)))
    folder = survey.folder_at(paths.parent(path)) or survey.root
    split = short_name(named.word) if named else folder.split
    return None if usual_name(split) == "train" else split


def _on_several_tables(survey: Survey, files: list[str]) -> list[Doubt]:
    """The files of one table lie in one folder, but for its partitions and splits."""
    homes: dict[tuple[str, ...], str] = {}
    for folder in filter(None, map(survey.folder_at, map(paths.parent, files))):
        own = tuple(name for name in folder.parts if "=" not in name and not split_in(name))
        homes.setdefault(own, survey.relative(folder.path) or ".")
    if len(homes) < 2:
        return []
    first, second, *_ = homes.values()
    why = f"{first}/ and {second}/ may hold different tables. Give each folder that is meant."
    return [Doubt(why)]


def with_base(files: list[Manifest], top: str, options: Options) -> list[Manifest]:
    """A relative path may start beside its file, at the top of the table, or beside the table."""
    if options.columns.image_root or options.tables.join:
        return files
    for base in (None, top, paths.parent(top)):
        image = _first_image((file._replace(base=base) for file in files), options)
        if image is None or paths.is_url(image) or storage.stat(image):
            return [_starting_at(file, base) for file in files] if base else files
    return files


def _starting_at(file: Manifest, base: str) -> Manifest:
    """Keys start there too, or they would change when the project moves."""
    return file._replace(base=base, key_root=paths.common_folder([file.key_root, base]))


def _first_image(files: Iterator[Manifest], options: Options) -> str | None:
    for file in files:
        for part in scan_file(file, options):
            for batch in part.parse(options):
                if batch.rows:
                    return batch.rows[0].path
    return None
