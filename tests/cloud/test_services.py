"""The tests of `make test-cloud`. They run on the user's bucket, with no proxy in between."""

import json
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from beam_tfrec import storage
from beam_tfrec.runners.flags import pipeline_options, storage_settings
from beam_tfrec.storage import paths
from tests.cloud import settings as cloud_settings
from tests.storage.test_object_stores import (  # noqa: F401
    test_a_record_is_found_pinned_and_erased,
    test_a_scene_in_a_bucket_is_read_by_ranges,
    test_empty_and_large_objects,
    test_listings_longer_than_a_page_are_complete,
    test_listings_look_ups_and_reads_agree_on_size_and_stamp,
    test_the_lock_and_conditional_writes,
    test_the_whole_life_of_a_dataset,
    test_what_is_missing_too_large_or_past_the_end,
)
from tests.support import data
from tests.support.data import COMMAND, Photos, digests, stored_digests

pytestmark = pytest.mark.cloud


@pytest.fixture
def store(monkeypatch):
    """A new folder in the bucket. Builds in this process get the user's flags for storage."""
    settings = cloud_settings.read()
    reach = storage_settings(pipeline_options(settings.flags))
    storage.configure(reach)
    flags = [f"--{name}={value}" for name, value in reach.items()]
    monkeypatch.setattr(data, "IN_PROCESS", [*data.IN_PROCESS, *flags])
    root = f"{settings.bucket}/{uuid.uuid4().hex}"
    return SimpleNamespace(root=root, server="cloud", reset=lambda: None)


@pytest.fixture
def photos(tmp_path):
    return Photos(tmp_path / "photos", 12)


def test_of_many_writers_at_once_exactly_one_wins(store):
    path, contents = f"{store.root}/pointer", [b"%d" % number for number in range(8)]
    with ThreadPoolExecutor(len(contents)) as threads:
        wins = list(threads.map(lambda content: storage.swap(path, None, content), contents))
    assert wins.count(True) == 1
    assert storage.read(path) == contents[wins.index(True)]


def test_a_job_and_its_second_night_give_the_shards_of_a_local_build(store, tmp_path, capsys):
    settings, photos = cloud_settings.read(), Photos(tmp_path / "photos", 40)
    out, new_rows = f"{store.root}/out", photos.rows
    options = {"num_shards": 2, "splits": "train=0.7,test=0.3"}
    words = [*COMMAND, "build", f"{store.root}/manifest.csv", f"--output={out}", "--json"]
    words += [*(f"--{name}={value}" for name, value in options.items()), *settings.flags]
    if settings.is_dataflow and not settings.flag("temp_location"):
        words.append(f"--temp_location={store.root}/temp")
    for night in (1, 2):
        for name in (photos.manifest.name, *(row["path"] for row in new_rows)):
            storage.write(f"{store.root}/{name}", (photos.folder / name).read_bytes())
        job_name = f"--job_name={paths.name(settings.bucket)}-{night}"
        # The user must see the job's address, and the command that cancels it.
        with capsys.disabled():
            done = subprocess.run([*words, job_name], stdout=subprocess.PIPE, text=True)
        assert done.returncode == 0, done.stdout
        report = json.loads(done.stdout)
        assert (report["decoded"], report["written"]) == (len(new_rows), len(photos.rows))
        data.build(photos.manifest, tmp_path / f"{night}", **options)
        assert stored_digests(out) == digests(tmp_path / f"{night}")
        new_rows = [photos.add()]
    assert data.validate(out).ok
