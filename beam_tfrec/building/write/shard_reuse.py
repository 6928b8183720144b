"""What a shard can take from earlier ones: some of its records, or all of it."""

from beam_tfrec.building.reuse.published import if_intact
from beam_tfrec.building.reuse.shard_files import ShardFiles
from beam_tfrec.building.write import row_files
from beam_tfrec.building.write.row_files import HashScope
from beam_tfrec.building.write.shard_rows import Matches, ShardRow, ShardRows
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset_format import provenance
from beam_tfrec.parallel import fetch_ahead


def find_matches(rows: ShardRows) -> list[Matches]:
    """Returns the matches of each row, or an empty list if there is nothing earlier."""
    options = rows.spec.options

    def match(outcome: ShardRow) -> Matches:
        rows.state.keep_lock()
        entries = [old.entry for old in outcome.record.previous]
        if outcome.record.made:
            return tuple(i for i, entry in enumerate(entries) if outcome.record.made.is_like(entry))
        scopes = [HashScope.of(entry.notes, entry.reject) for entry in entries]
        now = dict.fromkeys(scopes, 0)
        if not outcome.rejection:
            for scope in now:
                now[scope] = row_files.current_hash(outcome.record.row, options, scope)
        return tuple(i for i, entry in enumerate(entries) if entry.source_hash == now[scopes[i]])

    return list(fetch_ahead(match, rows)) if rows.state.can_reuse else []


def find_identical(rows: ShardRows, matches: list[Matches]) -> tuple[ShardFiles, ShardStats] | None:
    """Finds an earlier shard that is already, byte for byte, what this one would be."""
    if not matches or not all(matches):
        return None
    # The earlier shards that have agreed with every row so far.
    agreeing: dict[int, ShardStats] = {}
    for position, (outcome, indexes) in enumerate(zip(rows, matches, strict=True)):
        same = {
            old.shard: old.entry
            for old in map(outcome.record.previous.__getitem__, indexes)
            if (old.position, old.table_length) == (position, len(matches))
            and old.entry.tags_hash == outcome.tags_hash
            and not provenance.may_hold_a_position(old.entry.revision, rows.spec.options)
        }
        if position == 0:
            agreeing = {shard: rows.new_stats() for shard in same}
        if not (
            agreeing := {
                shard: shard_stats for shard, shard_stats in agreeing.items() if shard in same
            }
        ):
            return None
        for shard, stats in agreeing.items():
            stats.add(outcome.record, same[shard], outcome.label, is_decoded=False)
    for shard, stats in agreeing.items():
        files = rows.state.earlier[shard]
        if files.compression == rows.spec.options.storage.compression:
            if intact := if_intact(files, rows.state.previous):
                return intact, stats
    return None


def published_twin(rows: ShardRows, digest: str) -> ShardFiles | None:
    """Finds an intact published shard with the very bytes that a new one turned out to have."""
    twin = rows.state.published_by_digest.get(digest)
    return twin and if_intact(twin, rows.state.previous)
