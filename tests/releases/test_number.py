"""The release's number is in dataset.json and the changelog, and decides nothing."""

import importlib.metadata
import json
import re

import pytest

from beam_tfrec import open_dataset
from tests.support.data import ROOT, Photos, build, validate


def test_the_changelog_starts_with_the_number_in_setup_py():
    (number,) = re.findall(r'version="(.*)"', (ROOT / "setup.py").read_text())
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == number


@pytest.mark.parametrize("earlier", [{}, {"release": "0.1"}])
def test_the_release_is_recorded_and_another_release_changes_nothing(tmp_path, earlier):
    manifest, out = Photos(tmp_path, 4).manifest, tmp_path / "out"
    build(manifest, out)
    path = out / "v000001/dataset.json"
    written = json.loads(path.read_text())
    assert written.pop("release") == importlib.metadata.version("beam_tfrec")

    path.write_text(json.dumps(written | earlier, indent=1))
    assert len(open_dataset(out).split("train")) == 4
    assert validate(out).ok
    again = build(manifest, out)
    assert (again.status, again.decoded) == ("unchanged", 0)
    assert build(manifest, out, seed=1).decoded == 0
