"""The benchmarks by name. Each prints its measurements, then its ratios beside their targets."""

from collections.abc import Callable

from benchmarks import against_peers as peers
from benchmarks import (
    auditing,
    busy,
    feeding,
    growth,
    nights,
    objects,
    packed,
    parts,
    short_cuts,
    upkeep,
)
from benchmarks.bench import Bench

CASES: dict[str, Callable[[Bench], None]] = {
    case.__name__: case
    for case in (
        *(peers.tiny, peers.raw, peers.original, peers.resize, peers.bilinear, peers.daft),
        *(peers.floor, peers.large, peers.gzip, peers.validate, peers.release),
        *(short_cuts.build_short_cuts, short_cuts.reader_short_cuts),
        *(feeding.loader, feeding.torch_loader, feeding.bucket_loader, feeding.mixing),
        *(growth.start, busy.workers, growth.latency, growth.scale, growth.ten_million),
        *(growth.sizing, growth.survey, growth.clients),
        *(nights.nights, nights.tiny_nights, nights.bucket_nights),
        *(packed.packed, packed.packed_memory, packed.urls),
        *(objects.coco, objects.sidecars),
        *(parts.tiles, parts.jpeg_tiles, parts.scene, parts.clips, parts.model),
        *(upkeep.estimate, upkeep.find),
        *(auditing.audit_cost, auditing.audit_scale),
    )
}
