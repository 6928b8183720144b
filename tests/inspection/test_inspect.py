import html.parser
import json

import numpy as np
import pytest
from PIL import Image

from beam_tfrec.cli.main import main
from beam_tfrec.inspection import page_findings
from beam_tfrec.inspection.page import write_page
from beam_tfrec.inspection.sheet import write_sheet
from beam_tfrec.inspection.version_stats import survey
from beam_tfrec.model.problems import FINDING_CODES
from tests.support.data import build, pillow_pixels, put, records, shards
from tests.support.kinds import KINDS


def run_snippet(profile):
    exec(profile.snippet, namespace := {})
    return list(namespace["dataset"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_snippet_parses_this_very_dataset_and_every_kind_can_be_drawn(
    tf, dataset_of, kind, tmp_path
):
    profile, expected = survey([dataset_of(kind)]), records(dataset_of(kind))
    assert "beam_tfrec" not in profile.snippet.replace(str(dataset_of(kind)), "")
    rows = run_snippet(profile)
    assert len(rows) == len(expected)
    for row in rows:
        record = expected[row["key"].numpy().decode()]
        for name in {"image", "mask", "features", "scan", "label"} & record.keys():
            assert np.array_equal(row[name], record[name])
        if "views" in record:
            assert row["views"].to_list() == [view.tolist() for view in record["views"]]
    write_sheet(profile, tmp_path.joinpath("sheet.png").as_posix())
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[12:172, 12:172].std() > 5


def test_the_figures_are_those_of_the_sources(photos, out, capsys):
    build(photos.manifest, out)
    assert main(["inspect", str(out), "--json"]) == 0
    train = json.loads(capsys.readouterr().out)["splits"]["train"]
    pixels = np.vstack(
        [pillow_pixels(photos.folder / row["path"]).reshape(-1, 3) for row in photos.rows]
    )
    assert np.allclose([train["mean"], train["std"]], [pixels.mean(0), pixels.std(0)])
    assert (train["records"], train["classes"]) == (12, {"cat": 6, "dog": 6})
    assert (train["arrays"]["image"]["smallest"], train["arrays"]["image"]["largest"]) == (
        [8, 10, 3],
        [14, 14, 3],
    )


def test_masks_are_overlaid(dataset_of):
    picture = survey([dataset_of("masks")]).splits["train"].samples[0].picture
    colors = np.unique(np.asarray(picture).reshape(-1, 3), axis=0)
    # The grey image itself, and a tint and an outline for each of two classes.
    assert sorted(len(set(color)) > 1 for color in colors.tolist()) == [False, *[True] * 4]


def test_the_page_is_self_contained_and_labels_stay_text(photos, out, tmp_path):
    nasty = '<script src="x">&"</script>'
    photos.rows[0]["label"] = nasty
    photos.rows.append({"path": "<img src=y>.png", "label": "cat"})
    build(photos.manifest, out, max_rejects=1)
    write_page(survey([out]), str(tmp_path / "page.html"))
    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((tmp_path / "page.html").read_text())
    assert {nasty, "<img src=y>.png"} <= set(texts)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:5] for _, attributes in tags if "src" in attributes] == [
        "data:"
    ] * 12


def test_the_page_opens_with_an_overview_in_words_and_shows_captions(photos, out, tmp_path):
    for number, row in enumerate(photos.rows):
        row |= {"caption": f"A <b>pet</b> {number}", "split": "test" if number < 2 else "train"}
    put(photos.folder / "copy.jpg", (photos.folder / photos.rows[0]["path"]).read_bytes())
    photos.rows.append(photos.rows[0] | {"path": "copy.jpg", "split": "train"})
    build(photos.manifest, out, keep_columns="caption")
    write_page(survey([out]), str(tmp_path / "page.html"))
    page = (tmp_path / "page.html").read_text()
    top = page[: page.index("<img")]
    assert "<b>11</b>in train" in top and "<b>0</b>rejected" in top and "Classes by split" in top
    assert "serious</b><span>The same image is in two splits" in top
    assert "A &lt;b&gt;pet&lt;/b&gt; 1<" in page
    assert set(page_findings._TITLES) == set(FINDING_CODES)


@pytest.mark.parametrize("kind", ["raw", "original"])
def test_files_with_no_metadata(tf, dataset_of, tmp_path, kind):
    for index, shard in enumerate(shards(dataset_of(kind))):
        put(tmp_path / f"part{index}.tfrecord", shard.read_bytes())
    profile, expected = survey([tmp_path]), records(dataset_of(kind))
    assert (profile.splits["all"].classes, profile.features["height"]) == (
        {"cat": 3, "dog": 3},
        "int64",
    )
    assert [row["image"].shape for row in run_snippet(profile)] == [
        it["image"].shape for it in expected.values()
    ]


def test_the_public_tfrecords(tf, public_data):
    cifar = run_snippet(survey([public_data / "tfrecords/cifar10_test_tiny.tfrecord"]))
    assert (len(cifar), cifar[0]["image"].shape) == (100, (32, 32, 3))
    assert len(run_snippet(survey([public_data / "tfrecords/penguin.tfrecord.gz"]))) == 234
