"""Input whose cost could grow faster than the job."""

import difflib
import gzip
import pickle
import zipfile

import openpyxl
import pytest

from beam_tfrec import UsageError
from beam_tfrec.manifest import jsontext
from beam_tfrec.manifest.arguments import parse_argument
from beam_tfrec.manifest.find import find, scan
from beam_tfrec.options import Options
from tests.manifest.test_manifests import rows_of
from tests.support.data import IN_PROCESS, Photos, build, command, put, rejects


@pytest.mark.parametrize("row", ["{}.jpg,3", '{{"path": "{}.jpg", "label": 3}}'])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_blank_lines_do_not_travel(tmp_path, row, end):
    text = end * 100_000 + "".join(row.format(name) + end * 700_000 for name in "abc")
    path, options = put(tmp_path / "m.gz", gzip.compress(text.encode())), Options.parse({})
    parts = list(scan(next(find([parse_argument(path)], options)), options))
    assert len(pickle.dumps(parts)) < 10_000
    rows = [row for part in parts for batch in part.parse(options) for row in batch.rows]
    assert [row.origin.line for row in rows] == [100_001, 800_001, 1_500_001]


@pytest.mark.parametrize("header", ["path,label", '"path","label"'])
def test_rows_far_below_their_header_are_found(tmp_path, header):
    (row,) = rows_of(put(tmp_path / "m.csv", header + "\n" * 2_000_000 + "a.jpg,cat"))
    assert (row["key"], row["label"], row["line"]) == ("a.jpg", "cat", 2_000_001)
    with pytest.raises(UsageError, match="csv:100001: the table starts too far down"):
        rows_of(put(tmp_path / "m.csv", header + "\n," * 99_999 + "\na.jpg,cat"))


@pytest.mark.parametrize("length", [1_100_000, 5_000_000])
def test_a_cell_of_a_workbook_has_a_limit(tmp_path, length):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a.jpg", "LONG"])
    workbook.save(tmp_path / "short.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "short.xlsx") as short,
        zipfile.ZipFile(tmp_path / "m.xlsx", "w", zipfile.ZIP_DEFLATED) as long,
    ):
        for name in short.namelist():
            long.writestr(name, short.read(name).replace(b"LONG", b"x" * length))
    with pytest.raises(UsageError, match="a cell is longer than the limit"):
        rows_of(tmp_path / "m.xlsx")


def test_a_json_value_just_past_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(jsontext, "MAX_LINE_CHARACTERS", 100)
    assert rows_of(put(tmp_path / "m", f'["{"a" * 94}.jpg"]'))
    with pytest.raises(UsageError, match="longer than the limit"):
        rows_of(put(tmp_path / "m", f'["{"a" * 95}.jpg"]'))


def test_only_suggestions_that_someone_will_read_are_made(tmp_path, out, monkeypatch):
    photos, searches, search = Photos(tmp_path, 1), [], difflib.get_close_matches
    monkeypatch.setattr(
        difflib, "get_close_matches", lambda *it, **rest: searches.append(1) or search(*it, **rest)
    )
    photos.rows += [photos.rows[0] | {"key": i, "label": f"cat{i}"} for i in range(300)]
    photos.rows[0]["key"] = "good"
    classes = put(tmp_path / "classes.txt", "cat\n")
    report = build(photos.manifest, out, classes=classes, max_rejects=300)
    assert 'Did you mean "cat"?' in rejects(report)[0]["detail"]
    assert len(searches) == 20


def test_users_text_does_not_act_on_the_terminal(tmp_path, out):
    photos = Photos(tmp_path, 0)
    for label in ("\x1b[2Jred\x07", "two\nlines", "x" * 1_000_000, "\u202eevil"):
        photos.add(label=label)
    photos.rows.append({"path": "\x1b]0;title\x07.png", "label": "a"})
    words = ["build", photos.manifest, "--output", out, *IN_PROCESS]
    runs = [command(*words), command(*words, "--max-rejects=1"), command("inspect", out)]
    assert [it.returncode for it in runs] == [1, 0, 0]
    shown = "".join(it.stdout + it.stderr for it in runs)
    assert shown.replace("\n", "").isprintable()
    assert ("\\x1b[2Jred" in shown, "two\\nlines" in shown, len(shown) < 20_000) == (True,) * 3
