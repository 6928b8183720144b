"""The Beam shapes that all transforms are made of."""

from collections import Counter
from dataclasses import dataclass, field

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from beam_tfrec.model.accumulator import Accumulator
from beam_tfrec.transforms.steps import Steps


@dataclass
class Classes(Accumulator):
    counts: Counter[int] = field(default_factory=Counter)


def counts_of(_, classes):
    yield dict(classes.counts)


@pytest.mark.parametrize("is_local", [True, False], ids=["locally", "on a cluster"])
def test_large_values_are_merged_whole_and_shuffled_only_on_a_cluster(is_local):
    with beam.Pipeline("FnApiRunner") as pipeline:
        step = Steps(pipeline)
        step._is_local = is_local
        parts = pipeline | beam.Create([Classes(Counter([number % 3])) for number in range(30)])
        merged = step.merged(parts, Classes, is_large=True)
        found = pipeline | "Once" >> beam.Create([None]) | step(counts_of, merged)
        assert_that(found, equal_to([{0: 10, 1: 10, 2: 10}]))
    assert ("MergeClassesGroup" in pipeline.applied_labels) != is_local
