"""Each short cut for small records gives just what the long way does."""

import json
import math
import random

import numpy as np
import pytest
from msgspec.structs import astuple

from beam_tfrec.dataset.check.own_records import OwnRecords
from beam_tfrec.dataset_format.table import Entry, TableWriter, read_table
from beam_tfrec.fields.reading import RecordReader
from beam_tfrec.fields.stored import Malformed, shapes_of
from beam_tfrec.model import Schema
from beam_tfrec.records import example, wire
from beam_tfrec.records.example import NotAnExample


def test_validation_agrees_with_parsing_the_whole_record():
    rng, schema = random.Random(0), Schema(image_encoding="raw", label_type="text")
    quick, whole = OwnRecords(schema, False), RecordReader(schema)

    def outcome(check, payload):
        try:
            return check(payload)
        except (Malformed, NotAnExample) as fault:
            return str(fault)

    def slowly(payload):
        return shapes_of(whole.check(example.parse(payload), False))

    sound = 0
    for _ in range(20_000):
        side, key = rng.choice([1, 7]), rng.choice(["", "a", "\n\x03key\x12", "k" * 200])
        entries = [wire.ints(name, [side]) for name in ("height", "width", "depth")]
        entries += [wire.texts("dtype", ["uint8"]), wire.ints("label", [rng.randrange(2)])]
        entries += [wire.texts("label_text", ["cat"]), wire.texts("key", [key])]
        if rng.random() < 0.1:
            entries[-1] = wire.blobs("other", [entries[-1]])[0] + entries[-1]
        pixels = wire.blobs("image_raw", [bytes(side**3)])
        payload = bytearray(b"".join(wire.example([*pixels, *entries])))
        for _ in range(rng.randrange(3)):
            at = rng.choice([rng.randrange(24), -rng.randrange(1, 100)])
            payload[at] = rng.choice([payload[at] ^ 1 << rng.randrange(8), 0, 10])
        expected = outcome(slowly, bytes(payload))
        assert outcome(quick.shapes, bytes(payload)) == expected, payload
        sound += isinstance(expected, tuple)
    assert 5_000 < sound < 15_000


@pytest.mark.parametrize(
    ("key", "label"), [("é\n\u2028", 2**63 - 1), ("\udcff", "a"), ("a", math.nan), ("a", ["b"])]
)
def test_a_row_table_holds_any_key_and_label(tmp_path, key, label):
    source = {"paths": [key], "box": [np.float64(0.1)]}
    entries = [Entry(key, n, 2**64 - 1, 0, label=label, source=source) for n in range(2500)]
    (table := TableWriter()).extend(entries)
    digest = table.save(path := str(tmp_path / "rows"))
    read = read_table(path, digest)
    assert json.dumps(list(map(astuple, read))) == json.dumps(list(map(astuple, entries)))
