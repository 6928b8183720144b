"""The few values that all layers share.

A manifest gives a `Row`, whose `Inputs` point at bytes by `Ref`s. Loading those gives a `Record`,
and a `Schema` describes all the records of a dataset. What is wrong with one row is a `Rejection`.
What a person should look at in a whole dataset is a `Finding`.
"""

from beam_tfrec.model.annotations import Annotation, Annotations, MaskColor, Outline
from beam_tfrec.model.problems import Finding, Rejection
from beam_tfrec.model.ref import Ref
from beam_tfrec.model.row import (
    SOURCE_FEATURES,
    Choice,
    CutFrom,
    Inputs,
    Label,
    Labels,
    Meta,
    MetaValue,
    Origin,
    Position,
    Record,
    Row,
    Values,
)
from beam_tfrec.model.schema import GARDEN, Extent, MetaColumn, Schema, merge_extents

__all__ = [
    "GARDEN",
    "SOURCE_FEATURES",
    "Annotation",
    "Annotations",
    "Choice",
    "CutFrom",
    "Extent",
    "Finding",
    "Inputs",
    "Label",
    "Labels",
    "MaskColor",
    "Meta",
    "MetaColumn",
    "MetaValue",
    "Origin",
    "Outline",
    "Position",
    "Record",
    "Ref",
    "Rejection",
    "Row",
    "Schema",
    "Values",
    "merge_extents",
]
