"""A first build of small images, with none of the questions that its rows cannot raise.

On tiny images those cost more than decoding. A row that fails goes the long way, to say why.
"""

from collections.abc import Iterator

from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.outcome import (
    TIMED_DECODES,
    Outcome,
    decode_files,
    hash_of_files,
    weigh,
)
from beam_tfrec.building.write.shard_rows import ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset import provenance
from beam_tfrec.parallel import fetch_ahead, in_runs, runs_of


def outcomes(rows: ShardRows, stats: ShardStats) -> Iterator[list[Outcome]]:
    options, content_of = rows.spec.options, rows.maker.content_of_lone_image

    def fetch(row: ShardRow) -> Outcome:
        inputs = row.record.row.inputs
        if not row.rejection and (files := row_files.fetch_if_plain(ref := inputs.images[0])):
            return Outcome(row, (), {"paths": [ref.path]}, None, files, is_plain=True)
        files = None if row.rejection else row_files.fetch(inputs, options)
        return Outcome(row, (), provenance.source_of(row.record.row, options), row.rejection, files)

    def decode(outcome: Outcome) -> Outcome:
        if (files := outcome.files) is None:
            return outcome
        if outcome.is_plain and len(stats.decode_micros) >= TIMED_DECODES:
            (data,) = files.data.values()
            if isinstance(data, bytes) and (content := content_of(data)):
                stats.bytes_read += files.size
                outcome.source_hash = provenance.source_hash(outcome.source, files.stamps)
                outcome.files_hash = provenance.files_hash(outcome.source, (data,))
                outcome.content, outcome.is_decoded, outcome.files = content, True, None
                return outcome
        outcome.files_hash = hash_of_files(outcome, files)
        decode_files(outcome, files, rows, stats)
        return outcome

    return runs_of(map(decode, in_runs(fetch_ahead(fetch, rows, weigh), weigh)), weigh)
