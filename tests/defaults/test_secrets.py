"""No password or signature reaches an output. Only a server on loopback is asked."""

import gzip
import random

import pytest

from beam_tfrec import DataError, export, inspect
from beam_tfrec.model.secrets import without_secrets
from beam_tfrec.transforms import DecodeImages, ReadManifest, WriteDataset
from tests.support.data import (
    IN_PROCESS,
    build,
    command,
    digests,
    encoded,
    noise,
    records,
    write_csv,
)
from tests.support.pipelines import pipeline
from tests.support.web import web_site

SIGNED = {
    "https://h/a.png?token=1&expires=2&w=3": "https://h/a.png?w=3",
    "https://h/a.png?as=UTF-8''a b.png&amp;X-Amz-Signature=1": "https://h/a.png?as=UTF-8''a b.png",
    "https://h/a.png?auth_key=1&tempauth=2": "https://h/a.png",
    "https://bob:p@ss@h/a.png": "https://h/a.png",
    "https://h/a.png?X-Amz-Date=1&X-Amz-Signature=2&versionId=3": "https://h/a.png?versionId=3",
    "https://h/a.png?AWSAccessKeyId=1&Expires=2&Signature=3": "https://h/a.png",
    "https://h/a.png?GoogleAccessId=1&Expires=2&Signature=3": "https://h/a.png",
    "https://h/a.png?sp=r&st=1&se=2&spr=https&sv=3&sr=b&skoid=4&sig=5": "https://h/a.png",
    "https://h/a.png?Policy=1&Signature=2&Key-Pair-Id=3": "https://h/a.png",
    "https://h/o/a.png?alt=media&token=1": "https://h/o/a.png?alt=media",
    "https://h/map?zoom=3&key=AIzaSy1&api_key=2": "https://h/map?zoom=3",
    'bad link "http://u:p@h/a?sig=1" at m.csv:2': 'bad link "http://h/a" at m.csv:2',
}


@pytest.mark.parametrize("link", SIGNED)
def test_what_is_left_of_a_signed_link(link):
    assert without_secrets(link) == SIGNED[link]


@pytest.mark.parametrize(
    "text", ["https://h/get?key=cat.png&st=3&expires=no", "https://h/a@2x.png", "a.png?sig=1"]
)
def test_what_may_name_the_image_stays(text):
    assert without_secrets(text) == text


def test_any_link_loses_its_signature_once_and_for_all():
    chance = random.Random(0)
    pieces = ["a", "=", "&", "/", "%3D", "@", ":", "id=1", "sp=r", "é", "?"]
    for _ in range(2000):
        start, end = ("".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(2))
        public = without_secrets(f"https://h/{start}{chance.choice(['?', '?a&'])}sig=SEKRET&{end}")
        assert "SEKRET" not in public and without_secrets(public) == public


def signed(site, folder, secret):
    host = site.url.replace("//", f"//bob:HUNTER{secret}@")
    paths = [f"/{i}.png?X-Amz-Date={secret}&X-Amz-Signature=SEKRET{secret}" for i in range(13)]
    site.pages = {path: encoded(noise(i)) for i, path in enumerate(paths[:-1])}
    return write_csv(
        folder / "m.csv", [{"url": host + it, "label": "ab"[len(it) % 2]} for it in paths]
    )


def assert_no_secret(folder):
    files = [it for it in folder.rglob("*") if it.is_file()]
    assert files
    for file in files:
        data = file.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        assert b"SEKRET" not in data and b"HUNTER" not in data, file


@pytest.mark.parametrize("more", [{}, {"key_column": "url", "schema": "model-garden"}])
def test_no_output_has_a_secret_and_signing_again_changes_nothing(tmp_path, more):
    made = tmp_path / "made"
    options = {"allow_private_urls": True, "splits": "train=0.5,test=0.5", "keep_columns": "url"}
    options |= more | {"max_rejects": 1}
    with web_site() as site:
        report = build(signed(site, tmp_path, 1), made / "out", **options)
        assert (report.records, report.reject_reasons) == (12, {"http_404": 1})
        site.asked.clear()
        assert build(signed(site, tmp_path, 2), made / "out", **options).status == "unchanged"
        assert len(site.asked) == 1
    inspect(made / "out", html=made / "page.html")
    export(made / "out", made / "tars", format="webdataset", pipeline_options=IN_PROCESS)
    assert_no_secret(made)


def test_a_refused_build_prints_and_leaves_no_secret(tmp_path, out):
    with web_site() as site:
        words = [signed(site, tmp_path, 1), "--output", out, "--allow-private-urls", "--debug"]
        done = command("build", *words, "--json", *IN_PROCESS)
    assert done.returncode == 1 and "12.png" in done.stderr
    assert not any(it in done.stdout + done.stderr for it in ("SEKRET", "HUNTER"))
    assert_no_secret(out)


def test_a_secret_in_an_option_is_not_stored(tmp_path, out):
    with web_site() as site:
        site.pages = {"/1.png?sig=SEKRET": encoded(noise(0))}
        template = f"{site.url}/{{id}}.png?sig=SEKRET"
        manifest = write_csv(tmp_path / "m.csv", [{"id": 1, "label": "a"}])
        build(manifest, out, path_template=template, allow_private_urls=True)
    assert_no_secret(out)


def test_tokens_that_may_name_two_images_do_not_collapse(tmp_path, out):
    with web_site() as site:
        site.pages = {f"/get?token={i}": encoded(noise(i)) for i in range(2)}
        rows = [{"url": site.url + it, "id": i, "label": "a"} for i, it in enumerate(site.pages)]
        manifest = write_csv(tmp_path / "m.csv", rows)
        with pytest.raises(DataError, match=r"(?s)--key-column.*different tokens"):
            build(manifest, out, allow_private_urls=True)
        build(manifest, out, allow_private_urls=True, key_column="id")
    assert [(records(out)[str(i)]["image"] == noise(i)).all() for i in range(2)] == [True, True]


def test_a_pipeline_downloads_signed_links_and_stores_no_secret(tmp_path, out):
    with web_site() as site, pipeline() as p:
        rows = p | ReadManifest(signed(site, tmp_path, 1), allow_private_urls=True)
        decoded, _ = rows | DecodeImages(rejects=True)
        decoded | WriteDataset(out)
    assert len(records(out)) == 12 and digests(out)
    assert_no_secret(out)


def test_a_join_goes_by_links_without_their_secrets(tmp_path, out):
    with web_site() as site:
        site.pages = {"/0.png?sig=SEKRET": encoded(noise(0))}
        manifest = write_csv(tmp_path / "m.csv", [{"url": f"{site.url}/0.png?sig=SEKRET"}])
        rows = [{"url": f"{site.url}/{i}.png?sig=SEKRET2", "label": "a"} for i in range(2)]
        options = {"join": write_csv(tmp_path / "j.csv", rows), "join_on": "url"}
        report = build(manifest, out, allow_private_urls=True, partition_by="url", **options)
    assert (report.classes, report.findings[0].examples) == ({"a": 1}, [f"{site.url}/1.png"])
    assert_no_secret(out)


def test_a_secret_in_a_rejected_links_path_stays_out_of_the_rejects_and_the_page(tmp_path, out):
    with web_site() as site:
        site.pages = {"/a.png": encoded(noise(0)), "/botHUSH/page.png": b"<html>"}
        pages = ["/a.png", "/botHUSH/page.png", "/botHUSH/gone 1.png?x=HUSH"]
        rows = [{"key": number, "url": site.url + page} for number, page in enumerate(pages)]
        manifest = write_csv(tmp_path / "m.csv", rows)
        with pytest.raises(DataError) as refused:
            build(manifest, out, allow_private_urls=True)
        report = build(manifest, out, allow_private_urls=True, max_rejects=2)
    inspect(out, html=tmp_path / "page.html")
    listed = (out / "latest/meta/rejects.jsonl").read_text()
    assert report.rejected == 2 and f"{site.url}/..." in listed
    assert "HUSH" not in listed + (tmp_path / "page.html").read_text() + str(refused.value)
