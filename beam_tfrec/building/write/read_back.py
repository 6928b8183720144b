"""Validates a shard on a local disk as soon as it is synced, while the system still has its pages.

Later, a large dataset would have to come from the disk again, with the cores waiting.
"""

from dataclasses import replace

from beam_tfrec import storage
from beam_tfrec.building.reuse.shard_files import ReadBack, ShardFiles
from beam_tfrec.building.write.shard_rows import ShardRows
from beam_tfrec.dataset.check.checks import check_file
from beam_tfrec.dataset.check.own_records import OwnRecords
from beam_tfrec.dataset.upkeep.last_check import ShardFacts
from beam_tfrec.dataset_format import table
from beam_tfrec.dataset_format.metadata import Shard
from beam_tfrec.records.files import Digest
from beam_tfrec.storage import paths
from beam_tfrec.storage.local import release_pages


def with_read_back(rows: ShardRows, files: ShardFiles, stem: str) -> ShardFiles:
    """Adds what reading a local shard found. `verification` sees to other shards and faults."""
    # What users' code adds to the schema is known only once all shards are written.
    is_early = rows.spec.local_workers and not rows.spec.options.has_users_code
    if not is_early or files.published or paths.scheme(files.file):
        return files
    if not (found := storage.stat(files.file)):
        return files
    examiner = OwnRecords(rows.state.inferred_spec.schema, deep=False)
    expected = Shard(rows.name, files.records, files.size, files.digest, files.table_digest)
    check, lengths = check_file(files.file, rows.name, examiner, expected, is_progress=False)
    release_pages(files.file)
    if check.problems or check.compression != files.compression:
        return files
    check.census, index, index_digest = examiner.census, f"{stem}.index", ""
    if files.compression == "none":
        storage.write(index, text := table.index_text(lengths))
        index_digest = str(Digest(text))
    facts = ShardFacts.of(check, index_digest)
    return replace(files, read_back=ReadBack(found.stamp, facts, index))
