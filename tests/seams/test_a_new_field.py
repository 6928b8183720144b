"""The field seam is real: a new kind is one class and a line in the table."""

import ast
import re
from dataclasses import dataclass, replace

import pytest

from beam_tfrec import open_dataset
from beam_tfrec.dataset_format.metadata import open_version
from beam_tfrec.fields import FIELDS
from beam_tfrec.fields.field import Encoded, FileField
from beam_tfrec.fields.field_stats import FieldStats
from beam_tfrec.fields.record_spec import RowStats
from beam_tfrec.fields.stored import FeatureSpec
from beam_tfrec.model import Finding
from beam_tfrec.records import wire
from tests.support.data import ROOT, build, noise, put, validate, write_csv


@dataclass
class CaptionRowStats(RowStats):
    files: int = 0

    def add(self, rows):
        self.files += sum("caption" in (row.inputs.named or {}) for row in rows)

    def infer(self, record_spec, whole):
        if not self.files:
            return record_spec
        of_fields = record_spec.schema.of_fields | {"caption": {"encoding": "utf-8"}}
        return replace(record_spec, schema=replace(record_spec.schema, of_fields=of_fields))

    def findings(self, record_spec, whole):
        if self.files:
            yield Finding("unused_data", f"{self.files} captions")


class CaptionStats(FieldStats):
    def count_record(self, features):
        return ["captions"] * len(features.get("caption", ()))

    def why_unreadable(self, found, records):
        return None if found["captions"] in (0, records) else "A record has no caption."


class CaptionField(FileField):
    names, inputs = ("caption",), ("named",)
    row_stats, field_stats = CaptionRowStats, CaptionStats

    def load(self, loading):
        if ref := (loading.inputs.named or {}).get("caption"):
            loading.record.values["caption"] = loading.read(ref, bytes.decode)

    def accept(self, given, accepted):
        if "caption" in given:
            accepted["caption"] = given["caption"]

    def encode(self, record):
        if "caption" in record.values:
            yield Encoded("caption", [wire.texts("caption", [record.values["caption"]])])

    def is_stored(self):
        return "caption" in self.schema.of_fields

    def features(self):
        return {"caption": FeatureSpec("text")}

    def decode(self, features):
        return {"caption": features["caption"][0].decode()} if "caption" in features else {}


def test_a_new_kind_leaves_other_datasets_alone(photos, out, monkeypatch):
    monkeypatch.setitem(FIELDS, "caption", CaptionField)
    assert not build(photos.manifest, out).warnings
    assert not any("caption" in record for record in open_dataset(out).split("train"))


def test_a_new_kind_is_built_checked_reused_and_read(tmp_path, out, monkeypatch):
    monkeypatch.setitem(FIELDS, "caption", CaptionField)
    for name in "ab":
        put(tmp_path / f"{name}.png", noise(0))
        put(tmp_path / f"{name}.txt", f"about {name}")
    table = write_csv(tmp_path / "m.csv", [{"path": f"{it}.png", "c": f"{it}.txt"} for it in "ab"])
    assert "2 captions" in build(table, out, array_columns="caption=c").warnings
    put(tmp_path / "b.txt", "another")
    assert build(table, out, array_columns="caption=c").decoded == 1
    captions = {it["key"]: it["caption"] for it in open_dataset(out).split("train")}
    assert captions == {"a.png": "about a", "b.png": "another"}
    assert open_version(out).metadata.schema.of_fields == {"caption": {"encoding": "utf-8"}}
    assert validate(out, compare_sources=2).ok


@pytest.mark.parametrize("layer", ["building", "dataset"])
def test_only_fields_speak_of_objects(layer):
    """The docstrings of the public readers may, and the report has `annotation_files`."""
    spoken = re.compile(r"box|keypoint|annotations|\bobjects\b|object_", re.IGNORECASE)
    for path in (ROOT / "beam_tfrec" / layer).rglob("*.py"):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        assert not spoken.findall(ast.unparse(tree)), path
