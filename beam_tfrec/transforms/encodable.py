"""Lets a file name that is not UTF-8 pass between the steps of a pipeline.

Python holds each such byte as a surrogate, on which Beam's coder for plain values fails. Beam
pickles our own classes, so only plain dicts, lists and tuples need this.
"""

import re

from beam_tfrec.transforms.beam_types import Element

_SURROGATE = re.compile("[\ud800-\udfff]")


class _PickledText(str):
    """Text that Beam pickles, because its type is not exactly str."""

    __slots__ = ()


def encodable(value: Element) -> Element:
    """Returns an equal value that Beam's coders can encode."""
    if type(value) is str:
        return _PickledText(value) if _SURROGATE.search(value) else value
    if type(value) is dict:
        return {encodable(name): encodable(member) for name, member in value.items()}
    # A list of numbers, such as an outline, can be long and holds no text.
    if type(value) in (list, tuple) and not set(map(type, value)) <= {int, float}:
        return type(value)(map(encodable, value))
    return value
