import copy
import itertools
import random
from collections import Counter

import pytest

from beam_tfrec import UsageError
from beam_tfrec.building.input_stats.manifest_stats import ManifestStats
from beam_tfrec.building.rejects import RejectLine, best_examples
from beam_tfrec.manifest.chunks import Batch, ManifestNotes
from beam_tfrec.model import Annotation, Annotations, Inputs, Origin, Ref, Row
from beam_tfrec.options import Options


def test_the_rows_settle_the_same_however_they_are_cut_and_merged():
    rng, options = random.Random(0), Options.parse({})

    def row(line):
        thing = Annotation(0, 0, 1, 1, None, rng.choice("abcdef"), 0)
        inputs = Inputs((Ref(f"/{line}.png"),), annotations=Annotations("", 0, 0, [thing]))
        meta = {rng.choice("xy"): rng.choice([1, 1.5, [2]])}
        origin = Origin("m.csv", line, (0, 0, line))
        return Row(str(line), rng.choice(["a", "b"]), rng.choice("pqr"), inputs, origin, meta)

    for _ in range(30):
        rows = list(map(row, range(1, 200)))
        cuts = [0, *sorted(rng.sample(range(199), 5)), 199]
        parts = [
            ManifestStats.of(Batch(rows[start:end], ManifestNotes(skipped=1)))
            for start, end in itertools.pairwise(cuts)
        ]
        rng.shuffle(parts)
        merged, whole, before = ManifestStats(), ManifestStats.of(Batch(rows)), copy.deepcopy(parts)
        for part in parts:
            merged.merge(part)
        assert merged.infer_record_spec(options) == whole.infer_record_spec(options)
        assert (merged.splits, merged.sample) == (whole.splits, whole.sample)
        assert (merged.rows, merged.notes.skipped, parts) == (199, 6, before)


def test_examples_show_every_reason_however_the_rejects_are_cut_and_merged():
    rng = random.Random(0)
    reasons = ["set_rejected"] * 3 + ["missing"] * 20 + ["damaged"] * 4 + ["too_large"]
    lines = [RejectLine("k", "m.csv", line, it, "", None) for line, it in enumerate(reasons)]
    for _ in range(100):
        parts = [[line] for line in lines]
        while len(parts) > 1:
            rng.shuffle(parts)
            parts.append(best_examples(parts.pop(), parts.pop()))
        assert [it.line for it in parts[0]] == [3, 23, 27, 4, 24]


def test_too_many_partitions_are_refused_as_soon_as_they_are_counted():
    stats = ManifestStats(partitions=Counter(map(str, range(99_999))))
    stats.merge(ManifestStats(partitions=Counter(["0"])))
    with pytest.raises(UsageError, match="more than 99,999 partitions"):
        stats.merge(ManifestStats(partitions=Counter(["one more"])))
