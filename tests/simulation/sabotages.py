"""Faults to put into the product, to show that the simulation notices them."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from beam_tfrec.building.choose import conditions, exclusions
from beam_tfrec.building.publish import decision
from beam_tfrec.fields.kinds import mask_colors
from beam_tfrec.fields.kinds.label.row_stats import LabelRowStats
from beam_tfrec.fields.kinds.objects import row_stats as object_survey
from beam_tfrec.storage import local
from tests.simulation.inputs import Kind
from tests.simulation.settings import Condition, Settings
from tests.support.stamps import frozen_stamp

_PLAIN = Kind(False, "labels", masks=None, splits="drawn", stratify=False, has_code=False)
_OF_LOST_WRITES = "damaged|missing|the pointer moved"
_sync = local._sync


class Sabotage(NamedTuple):
    """`stand_in` takes the place of the owner's function.

    The life keeps to a kind and to settings in which the fault can show, so that it is short.
    """

    owner: object
    function: str
    stand_in: Callable
    symptom: str
    """A pattern for the last line of the failure."""
    kind: Kind = _PLAIN
    settings: Settings = Settings()
    edit: str | None = None
    """The life begins with a build, this edit of the input, and another build."""

    def put_in(self):
        assert hasattr(self.owner, self.function), f"{self.function} has gone"
        setattr(self.owner, self.function, self.stand_in)


SABOTAGES = {
    "no fsync of files": Sabotage(
        local, "_sync", lambda path: os.path.isdir(path) and _sync(path), _OF_LOST_WRITES
    ),
    "no fsync of folders": Sabotage(
        local, "_sync", lambda path: os.path.isdir(path) or _sync(path), _OF_LOST_WRITES
    ),
    "a frozen stamp": Sabotage(
        local, "_size_and_stamp", frozen_stamp, "wrong pixels", edit="redraw"
    ),
    "masks follow the ids of boxes": Sabotage(
        object_survey,
        "_masks_hold",
        lambda *_: True,
        "wrong mask",
        replace(_PLAIN, classes_of="boxes", masks="indices"),
        Settings(class_map=(("ant", ""),)),
    ),
    "white is ignored": Sabotage(
        mask_colors,
        "_is_black_and_white",
        lambda _: False,
        "wrong mask",
        replace(_PLAIN, masks="white"),
    ),
    "text is compared as numbers": Sabotage(
        conditions,
        "_compared_text",
        lambda text: str(float(text or "0")),
        "wrong keys",
        settings=Settings(where=(Condition("code", "=", ("007", "1.10")),)),
    ),
    "skipped rows give no ids": Sabotage(
        LabelRowStats,
        "add_skipped",
        lambda *_: None,
        "wrong class ids",
        settings=Settings(where=(Condition("label", "!=", ("ant",)),)),
    ),
    "excluded tiles stay": Sabotage(
        exclusions.Exclusions,
        "of_parts",
        lambda *_: [],
        "wrong keys",
        settings=Settings(tile=(12, 12), excluded=("0.png", "1.png#y0_x0")),
    ),
    "any shrinking will do": Sabotage(
        decision,
        "_shrinks_too_far",
        lambda *_: None,
        "shrank too far",
        settings=Settings(max_shrink="30%"),
        edit="cut_short",
    ),
}
