"""What S3, GCS and Azure do and their emulators do not. The proxy does it for them."""

import itertools
import json
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from beam_tfrec import Error, RunError, UsageError, events, open_dataset, storage
from beam_tfrec.dataset.upkeep import lock
from beam_tfrec.dataset.upkeep.lock import LauncherProcess, Lock
from beam_tfrec.dataset_format import layout
from beam_tfrec.storage.objects import PART_BYTES
from beam_tfrec.storage.s3 import READS_BEFORE_SHORT_CUT
from tests.storage.test_object_stores import upload
from tests.support import proxy
from tests.support.data import build, digests, put, smooth, stored_digests

pytestmark = pytest.mark.stores


def on(*servers):
    return pytest.mark.parametrize("store", servers, indirect=True)


on_each = on("minio", "fake_gcs", "azurite")


def at_first(fault, times=1, when=lambda method, path: True):
    turns = itertools.count()
    return lambda method, path: fault if when(method, path) and next(turns) < times else None


def is_chunk(method, _):
    return method == "PUT"


def random_bytes(size):
    return random.Random(size).randbytes(size)


# Conditional writes.


@on_each
@pytest.mark.parametrize("fault", [proxy.CONFLICT, proxy.LOST_ANSWER, proxy.CORRUPT])
def test_a_conditional_write_that_meets_a_fault_still_wins(store, fault):
    path, stamp = f"{store.root}/pointer", None
    for content in (b"first", b"second"):
        store.fault = at_first(fault)
        assert storage.swap(path, stamp, content)
        stamp = storage.stat(path).stamp
    assert store.faults_met == [fault] * 2


@on_each
def test_a_conflict_with_a_rival_who_wins_is_a_loss(store):
    path, turns = f"{store.root}/pointer", itertools.count()

    def rival_writes(*_):
        if next(turns):
            return None
        storage.write(path, b"theirs")
        return proxy.CONFLICT

    store.fault = rival_writes
    assert not storage.swap(path, None, b"ours")
    assert (storage.read(path), store.faults_met) == (b"theirs", [proxy.CONFLICT])


# Uploads in chunks.


@on("fake_gcs")
@pytest.mark.parametrize("chunk", [0, 1])
@pytest.mark.parametrize(
    "fault", [proxy.HALF_STORED, proxy.HALF_STORED_AND_FAILED, proxy.NOT_STORED]
)
def test_an_upload_goes_on_from_the_last_byte_that_was_stored(store, fault, chunk):
    data, turns = random_bytes(PART_BYTES + (1 << 20)), itertools.count()
    store.fault = lambda method, _: fault if method == "PUT" and next(turns) == chunk else None
    storage.write(f"{store.root}/a", data)
    assert store.faults_met == [fault]
    assert sum(it.size for it in store.details) < len(data) + PART_BYTES + 1000
    assert storage.read(f"{store.root}/a") == data


@on("fake_gcs")
@pytest.mark.parametrize("status", [404, 409, 410])
def test_an_upload_whose_session_is_lost_starts_again(store, status):
    store.fault = at_first(status, when=is_chunk)
    storage.write(f"{store.root}/a", data := random_bytes(PART_BYTES + 1))
    assert [method for method, _ in store.requests] == ["POST", "PUT", "POST", "PUT", "PUT"]
    assert storage.read(f"{store.root}/a") == data


@on("fake_gcs")
def test_an_upload_that_gets_no_further_fails(store):
    turns = itertools.count()
    store.fault = lambda method, _: proxy.NOT_STORED if method == "PUT" and next(turns) else None
    with pytest.raises(RunError, match="stored none of a part"):
        storage.write(f"{store.root}/a", bytes(PART_BYTES + 1))
    assert storage.stat(f"{store.root}/a") is None


# Corrupt bodies.


@on_each
@pytest.mark.parametrize("size", [100, PART_BYTES + 100])
def test_a_corrupt_upload_is_sent_again(store, size):
    first_content = 1 if size > PART_BYTES else 0
    store.fault = at_first(proxy.CORRUPT, 1 + first_content)
    storage.write(f"{store.root}/a", data := random_bytes(size))
    assert proxy.CORRUPT in store.faults_met
    store.reset()
    assert storage.read(f"{store.root}/a") == data


@on_each
@pytest.mark.parametrize("earlier_reads", [0, READS_BEFORE_SHORT_CUT])
def test_a_corrupt_download_is_read_again(store, earlier_reads):
    storage.write(path := f"{store.root}/a", data := random_bytes(100))
    for _ in range(earlier_reads):
        storage.read(path)
    store.fault = at_first(proxy.CORRUPT)
    assert storage.read(path) == data
    assert store.faults_met == [proxy.CORRUPT]


@on_each
def test_a_corrupt_manifest_or_image_changes_no_record(store, photos, tmp_path):
    manifest, turns = upload(photos, store), {}

    def every_other_download(method, path):
        turn = next(turns.setdefault((method, path), itertools.count()))
        is_source = method == "GET" and re.search("images|manifest", path)
        return proxy.CORRUPT if is_source and turn % 2 == 0 else None

    store.fault = every_other_download
    assert build(manifest, tmp_path / "out", max_rejects="100%").written == 12
    assert len(store.faults_met) >= 13
    build(photos.manifest, tmp_path / "local")
    assert digests(tmp_path / "out") == digests(tmp_path / "local")


@on("minio")
def test_tags_that_are_no_checksums_cost_one_more_read_in_all(store, monkeypatch):
    """With a key from KMS, an ETag looks like an MD5 and is none."""
    send_header = proxy._Forward.send_header
    monkeypatch.setattr(
        proxy._Forward,
        "send_header",
        lambda self, name, value: send_header(
            self, name, f'"{"0" * 32}"' if name.lower() == "etag" else value
        ),
    )
    for name in "abc":
        storage.write(f"{store.root}/{name}", name.encode())
    store.reset()
    assert [storage.read(f"{store.root}/{name}") for name in "abc"] == [b"a", b"b", b"c"]
    assert len(store.requests) == 4


@on("minio")
def test_a_corrupt_range_of_a_shard_gives_no_wrong_record(store, photos, tmp_path):
    out = f"{store.root}/out"
    # It makes the shard too large to be read in one request.
    put(photos.folder / "images/000.jpg", smooth(1700, 1700))
    build(photos.manifest, out, num_shards=1)
    store.fault = lambda _, path: proxy.CORRUPT_RANGE if ".tfrecord" in path else None
    with pytest.raises(Error):
        open_dataset(out).split("train")[3]
    store.reset()
    photos.add()
    store.fault = lambda _, path: proxy.CORRUPT_RANGE if "v000001" in path else None
    build(photos.manifest, out, num_shards=1)
    assert store.faults_met
    store.reset()
    build(photos.manifest, tmp_path / "local", num_shards=1)
    assert stored_digests(out) == digests(tmp_path / "local")


# One write a second to one name.


def lease_left(store):
    return json.loads(storage.read(f"{store.root}/{layout.LOCK}"))["expires"] - lock.time.time()


def pass_time(monkeypatch, seconds):
    monkeypatch.setattr(lock, "time", SimpleNamespace(time=lambda: time.time() + seconds))


@on("fake_gcs")
def test_workers_that_renew_the_lock_together_do_not_wait_for_each_other(store, monkeypatch):
    held, workers = Lock.take(store.root, LauncherProcess.here()), 24
    pass_time(monkeypatch, 90)
    store.reset()
    store.seconds_between_writes = 60
    all_have_read, turns, heard = threading.Barrier(workers), itertools.count(), []

    def write_together(method, _):
        if method == "POST" and next(turns) < workers:
            all_have_read.wait(30)

    store.fault = write_together
    with events.listening(heard.append), ThreadPoolExecutor(workers) as threads:
        list(threads.map(lambda _: held.confirm(), range(workers)))
    assert store.faults_met == [429] * (workers - 1)
    # Dataflow would take a report of throttling as a reason not to add workers.
    assert heard == []
    assert lease_left(store) > lock.LEASE_SECONDS - 60


@on("fake_gcs")
def test_a_lease_that_is_running_out_is_renewed_however_busy_the_store(store, monkeypatch):
    held = Lock.take(store.root, LauncherProcess.here())
    pass_time(monkeypatch, lock.LEASE_SECONDS - 60)
    store.fault = at_first(429, 3, lambda method, _: method == "POST")
    held.confirm()
    assert lease_left(store) > lock.LEASE_SECONDS - 60


@on("fake_gcs")
def test_a_renewal_that_is_refused_notices_a_new_holder(store, monkeypatch):
    path, turns = f"{store.root}/{layout.LOCK}", itertools.count()
    held = Lock.take(store.root, LauncherProcess.here())
    theirs = json.dumps(json.loads(storage.read(path)) | {"run": "theirs"}).encode()
    pass_time(monkeypatch, 90)

    def taken_over(method, _):
        if method != "POST" or next(turns):
            return None
        storage.write(path, theirs)
        return 429

    store.fault = taken_over
    with pytest.raises(RunError, match="Another build has taken over"):
        held.confirm()


@on("fake_gcs")
def test_a_lock_is_released_in_the_second_in_which_it_was_taken(store):
    store.seconds_between_writes = 1
    held = Lock.take(store.root, LauncherProcess.here())
    held.release(has_published=True)
    assert 429 in store.faults_met
    assert held.has_published() and not lock.is_held(store.root)


# Credentials.


@pytest.fixture
def keys(store, tmp_path, monkeypatch):
    """Writes the only file in which boto3 can find credentials. At first there is none."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))
    text = "[default]\naws_access_key_id = {}\naws_secret_access_key = dummy\n"
    return lambda name: put(tmp_path / "credentials", text.format(name))


def after_the_second_wait(monkeypatch, action):
    waits = itertools.count(1)
    sleep = SimpleNamespace(sleep=lambda _: next(waits) == 2 and action())
    monkeypatch.setattr("beam_tfrec.storage.retry.time", sleep)


@on("s3")
def test_credentials_that_come_late_are_waited_for(store, keys, monkeypatch):
    after_the_second_wait(monkeypatch, lambda: keys("late"))
    assert storage.stat(f"{store.root}/a") is None
    assert "Credential=late/" in store.details[0].headers["Authorization"]


@on("s3")
def test_a_process_that_found_no_credentials_looks_again_later(store, keys):
    with pytest.raises(RunError, match=r"Unable to locate credentials\. Check the credentials"):
        storage.stat(f"{store.root}/a")
    keys("late")
    assert storage.stat(f"{store.root}/a") is None


@on("s3")
def test_a_source_of_credentials_that_fails_at_first_is_asked_again(
    store, keys, tmp_path, monkeypatch
):
    put(tmp_path / "config", f"[default]\ncredential_process = cat {tmp_path}/answer\n")
    answer = json.dumps({"Version": 1, "AccessKeyId": "late", "SecretAccessKey": "dummy"})
    after_the_second_wait(monkeypatch, lambda: put(tmp_path / "answer", answer))
    assert storage.stat(f"{store.root}/a") is None
    assert "Credential=late/" in store.details[0].headers["Authorization"]


@on("s3")
@pytest.mark.parametrize("action", ["stat", "read", "list", "write", "copy"])
def test_expired_credentials_are_replaced_by_those_now_on_file(store, keys, action):
    keys("old")
    storage.write(path := f"{store.root}/a", b"abc")
    for _ in range(READS_BEFORE_SHORT_CUT):
        storage.read(path)
    keys("new")
    store.expired_credentials = "Credential=old/"
    {
        "stat": lambda: storage.stat(path),
        "read": lambda: storage.read(path),
        "list": lambda: storage.children(store.root),
        "write": lambda: storage.write(path, b"abc"),
        "copy": lambda: storage.clone(path, f"{path}2"),
    }[action]()
    assert store.faults_met
    store.faults_met.clear()
    assert {storage.read(path) for _ in range(2 * READS_BEFORE_SHORT_CUT)} == {b"abc"}
    assert store.faults_met == []
    assert "Boto3" not in store.details[-1].headers["User-Agent"]


@on("s3")
def test_credentials_may_expire_in_the_middle_of_an_upload(store, keys):
    def expire(_, path):
        if "partNumber=2" in path and not store.expired_credentials:
            keys("new")
            store.expired_credentials = "Credential=old/"

    keys("old")
    store.fault = expire
    storage.write(f"{store.root}/a", data := random_bytes(PART_BYTES + 1))
    assert proxy.EXPIRED in store.faults_met
    assert storage.read(f"{store.root}/a") == data


@on("minio", "azurite")
def test_credentials_that_stay_expired_fail_with_advice(store):
    store.fault = lambda *_: proxy.EXPIRED
    with pytest.raises(RunError, match="Check the credentials"):
        storage.read(f"{store.root}/a")
    assert len(store.requests) == 7


@on("azurite")
def test_a_token_that_azure_refuses_once_is_tried_again(store):
    store.fault = at_first(proxy.EXPIRED)
    storage.write(f"{store.root}/a", b"abc")
    assert (storage.read(f"{store.root}/a"), store.faults_met) == (b"abc", [proxy.EXPIRED])


@pytest.fixture
def google_tokens(monkeypatch):
    """The tokens that Google's client finds, one for each search. None is a search in vain."""
    from google.auth.credentials import Credentials
    from google.auth.exceptions import DefaultCredentialsError
    from google.cloud import storage as google_storage

    class Fixed(Credentials):
        def __init__(self, token):
            super().__init__()
            self.token = token

        def refresh(self, request):
            pass

    def client(**_):
        if not (token := tokens.pop(0) if tokens else None):
            raise DefaultCredentialsError
        return real_client(project=None, credentials=Fixed(token))

    tokens, real_client = [], google_storage.Client
    monkeypatch.setattr(google_storage, "Client", client)
    return tokens


@on("fake_gcs")
def test_googles_credentials_may_come_late_and_expire(store, google_tokens):
    google_tokens += [None, None, "old", "new"]
    storage.write(f"{store.root}/a", b"abc")
    store.expired_credentials = "Bearer old"
    assert storage.read(f"{store.root}/a") == b"abc"
    assert store.details[-1].headers["Authorization"] == "Bearer new"


@on("fake_gcs")
def test_a_slow_search_for_googles_credentials_is_not_repeated(store, google_tokens, monkeypatch):
    monkeypatch.setattr("beam_tfrec.storage.gcs._SEARCH_SECONDS", 0)
    google_tokens += [None, "late"]
    with pytest.raises(UsageError, match="gcloud auth application-default login"):
        storage.stat(f"{store.root}/a")
