"""The rows of one shard, each with the features that its manifest alone decides."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from beam_tfrec.building.plan.buckets import PlannedRecord
from beam_tfrec.building.plan.shard_plan import Plan, ShardId, ShardPiece
from beam_tfrec.building.spec import BuildSpec
from beam_tfrec.building.state import BuildState
from beam_tfrec.building.write.record_maker import RecordMaker
from beam_tfrec.building.write.shard_stats import ShardStats
from beam_tfrec.dataset_format import layout, provenance
from beam_tfrec.errors import Reject
from beam_tfrec.model import Labels, Rejection


class ShardRow(Struct, gc=False):
    record: PlannedRecord
    features: bytes
    label: Labels
    """As people know it."""
    rejection: Rejection | None
    """One that needs no file to be seen."""

    @property
    def tags_hash(self) -> int:
        return provenance.tags_hash(self.features, self.rejection)


class ShardRows:
    """It can be walked several times, and holds one pack open, since --num-shards can be small."""

    def __init__(
        self,
        spec: BuildSpec,
        state: BuildState,
        plan: Plan,
        shard: ShardId,
        pieces: Iterable[ShardPiece],
    ) -> None:
        self.spec, self.state, self.plan = spec, state, plan
        self.split, self.number = shard
        compression = spec.options.storage.compression
        self.name = layout.shard_name(self.split, self.number, plan.shards[self.split], compression)
        self.maker = RecordMaker(state.setup(spec))
        in_order = sorted(pieces, key=lambda piece: piece.bucket)
        self._packs = [pack for piece in in_order for pack in piece.packs]

    def __iter__(self) -> Iterator[ShardRow]:
        for pack in self._packs:
            yield from [self._with_features(record) for record in pack.open()]

    def _with_features(self, record: PlannedRecord) -> ShardRow:
        row = record.row
        try:
            label = self.state.settled.vocabulary.known_as(row.label)
            return ShardRow(record, self.maker.manifest_features(row), label, row.rejection)
        except Reject as reject:
            return ShardRow(record, b"", None, reject.rejection)

    def new_stats(self) -> ShardStats:
        return ShardStats(self.state.setup(self.spec), len(self.plan.shards) > 1)
