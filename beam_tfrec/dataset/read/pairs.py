"""`supervised=True`: which values are a model's input and its target, in any framework."""

import warnings
from collections.abc import Mapping
from typing import TypeVar

from beam_tfrec.dataset.read.corpus import Corpus
from beam_tfrec.dataset.read.statistics import MOST_CLASSES, class_ids
from beam_tfrec.errors import UsageError, quoted, suggest
from beam_tfrec.images.picture import Array
from beam_tfrec.model.text import counted

T = TypeVar("T")


class Pairs:
    """Picks a model's input and its target out of a record."""

    def __init__(self, corpus: Corpus, target: str | None) -> None:
        record_spec = corpus.record_spec
        if (target := target or record_spec.model_target) is None:
            raise UsageError(
                f"supervised=True needs labels or masks, and {corpus.name} has neither. Name "
                "another value as target=, or map each record's dict to the pair that your model "
                "takes."
            )
        self.target = target
        self._inputs = [
            name for name in record_spec.model_inputs if name != target
        ] or record_spec.model_inputs
        self.names = [*self._inputs, target]
        self.classes = None
        """For several labels, the length of the vector of ones and zeros that they become."""
        if target == "label" and record_spec.schema.multi_label:
            if (ids := class_ids(corpus)) is None:
                raise UsageError(
                    "supervised=True gives several labels as a vector with a place for each class, "
                    f"so they must be numbers from 0 to {MOST_CLASSES - 1:,}. Build with "
                    "--label-type text."
                )
            self.classes = len(ids)

    def left_out(self, corpus: Corpus) -> Array | None:
        """Returns the numbers of the records that have no target.

        A loss takes neither -1 nor NaN. An empty list of classes is a target, though.
        """
        if self.target not in ("label", "label_text") or corpus.record_spec.schema.multi_label:
            return None
        if len(unlabelled := corpus.unlabelled()):
            if len(unlabelled) == len(corpus):
                raise UsageError(f"supervised=True needs labels, and {corpus.name} has none.")
            count = counted(len(unlabelled), "record[s] [has|have] no label, and [is|are] skipped")
            warnings.warn(f"In {corpus.name}, {count}.", stacklevel=3)
        return unlabelled

    def narrow(self, record: Mapping[str, T]) -> dict[str, T]:
        """Drops the other values. Call it before batching, so that they need not fit a batch."""
        if self.target not in record:
            hint = suggest(self.target, record, fold=lambda name: name.removeprefix("meta/"))
            raise UsageError(
                f"target must be one of {', '.join(record)}, not {quoted(self.target)}.{hint}"
            )
        if lacking := [name for name in self.names if name not in record]:
            raise UsageError(
                f"A pair's input is {lacking[0]}, which the transform did not return. Return it, "
                "or remove the arguments supervised and target."
            )
        return {name: record[name] for name in self.names}

    def pair(self, batch: Mapping[str, T]) -> tuple[T | dict[str, T], T]:
        inputs = {name: batch[name] for name in self._inputs}
        return inputs if self._inputs[1:] else inputs[self._inputs[0]], batch[self.target]
