"""The rows of one shard, each with the features that its manifest alone decides."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from beam_tfrec.building.plan.key_ranges import MadeRecord, PlannedRecord
from beam_tfrec.building.plan.shard_plan import Plan, ShardId, ShardSlice
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import Content, RecordMaker
from beam_tfrec.building.write.row_files import RowFiles, RowHashes
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset_format import layout, provenance
from beam_tfrec.errors import Reject
from beam_tfrec.model import Labels, Rejection
from beam_tfrec.model.plain import Plain

Matches = tuple[int, ...]
"""Which of a record's previous entries were made from its files as they are now."""


class ShardRow(Struct, gc=False):
    """One row on its way to a shard. In the end it has `content` or a `rejection`."""

    record: PlannedRecord
    manifest_features: bytes
    """The end of its record: the label, key and meta."""
    label: Labels
    """The label as people know it."""
    tags_hash: int
    """The hash of what the manifest alone decides."""
    rejection: Rejection | None
    """Until the row's files are read, only a rejection that the manifest shows."""
    matches: Matches = ()
    source: Plain | None = None
    """The description of the row's inputs: see `provenance.source_of`."""
    files: RowFiles | None = None
    """The row's files, from when they are read until they are decoded."""
    hashes: RowHashes | None = None
    content: Content | None = None
    source_hash: int = 0
    files_hash: int = 0
    is_decoded: bool = False


class ShardRows:
    """The rows of one shard, to walk many times. A shard can be huge, so one block is open."""

    def __init__(
        self,
        spec: BuildSpec,
        state: BuildState,
        plan: Plan,
        shard: ShardId,
        slices: Iterable[ShardSlice],
        make_again: Callable[[MadeRecord, RecordMaker], Content],
    ) -> None:
        """`make_again` makes a derived record, such as a tile, whose earlier copy is lost."""
        self.make_again = make_again
        self.spec, self.state, self.plan = spec, state, plan
        self.split, self.number = shard
        compression = spec.options.storage.compression
        self.name = layout.shard_name(self.split, self.number, plan.shards[self.split], compression)
        self.maker = RecordMaker(state.record_spec(spec))
        in_order = sorted(
            slices, key=lambda shard_slice: (shard_slice.key_range, shard_slice.number)
        )
        self._blocks = [block for shard_slice in in_order for block in shard_slice.blocks]

    def __iter__(self) -> Iterator[ShardRow]:
        """Each walk gives new outcomes, which hold only what the manifest decides."""
        for block in self._blocks:
            yield from [self._outcome_of(record) for record in block.open()]

    def with_matches(self, matches: list[Matches]) -> Iterable[ShardRow]:
        """Walks the rows, and gives each its `matches`. An empty list means that none has any."""
        return map(_with_matches, self, matches) if matches else self

    def _outcome_of(self, record: PlannedRecord) -> ShardRow:
        row = record.row
        try:
            label = self.state.inferred_spec.vocabulary.known_as(row.label)
            features, rejection = self.maker.manifest_features(row), row.rejection
        except Reject as reject:
            label, features, rejection = None, b"", reject.rejection
        tags_hash = provenance.tags_hash(features, rejection)
        return ShardRow(record, features, label, tags_hash, rejection)

    def new_stats(self) -> ShardStats:
        return ShardStats(self.state.record_spec(self.spec), len(self.plan.shards) > 1)


def _with_matches(outcome: ShardRow, matches: Matches) -> ShardRow:
    outcome.matches = matches
    return outcome
