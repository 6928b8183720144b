"""Spares builds in this process what a local worker is spared."""

from beam_tfrec.runners.internals import STAND_INS

BEAMS_OWN = {place: getattr(*place) for place in STAND_INS}


def install():
    for (owner, name), stand_in in STAND_INS.items():
        setattr(owner, name, stand_in)
