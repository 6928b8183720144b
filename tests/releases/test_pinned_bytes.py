"""What the last release published for each kind of data, this code publishes too."""

import json
import platform

import pytest

from beam_tfrec.fields.kinds.parent import ParentField
from tests.releases.pins import CASES, PINS, build_case, summary

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="codecs may round differently on other processors"
)


@pytest.mark.parametrize("name", CASES)
def test_the_shards_and_row_tables_are_the_releases_and_are_reused(tmp_path, name):
    build_case(name, tmp_path)
    assert summary(name, tmp_path) == json.loads(PINS.read_text())[name]
    # Another seed moves every record, so each must be found again by its own hashes.
    assert build_case(name, tmp_path, seed=1).decoded == 0


def test_one_changed_byte_in_a_tiles_features_is_noticed(tmp_path, monkeypatch):
    encode = ParentField.encode
    monkeypatch.setattr(
        ParentField, "encode", lambda *given: encode(*given).replace(b"tile/y", b"tile/Y")
    )
    monkeypatch.setattr(ParentField, "check", lambda *_: None)
    build_case("tiles", tmp_path)
    assert summary("tiles", tmp_path) != json.loads(PINS.read_text())["tiles"]
