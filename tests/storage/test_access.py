"""Public and requester-pays buckets, and what is particular to GCS and Azure."""

import gzip
import json
import os
import uuid

import pytest

import beam_tfrec
from beam_tfrec import RunError, UsageError, storage
from beam_tfrec.storage import retry
from beam_tfrec.storage.objects import PART_BYTES
from tests.support.data import IN_PROCESS, command


def on(*servers):
    marks = {False: [pytest.mark.stores], True: []}
    cases = [pytest.param(it, marks=marks[it in ("s3", "gcs")]) for it in servers]
    return pytest.mark.parametrize("store", cases, indirect=True)


def public_bucket(store):
    name = f"public-{uuid.uuid4().hex}"
    if store.server == "azurite":
        store.client.create_container(name, public_access="container")
        return f"az://{name}"
    import boto3

    client = boto3.client("s3", endpoint_url=store.url)
    client.create_bucket(Bucket=name)
    rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}}
    rule["Action"] = ["s3:GetObject", "s3:ListBucket"]
    rule["Resource"] = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    client.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
    return f"s3://{name}"


@on("minio", "azurite")
def test_a_public_bucket_is_read_unsigned_beside_a_private_output(store, photos):
    bucket = public_bucket(store)
    for path in [photos.manifest, *photos.folder.glob("images/*")]:
        storage.write(f"{bucket}/{path.relative_to(photos.folder)}", path.read_bytes())
    store.reset()
    flags = ["--output", store.root, "--public-buckets", bucket, "--workers=1", "--json"]
    done = command("build", f"{bucket}/manifest.csv", *flags)
    assert json.loads(done.stdout)["written"] == 12, done.stderr
    signed = {("/public-" in it.path, "Authorization" in it.headers) for it in store.details}
    assert signed == {(True, False), (False, True)}


@on("minio", "azurite")
def test_a_private_bucket_named_as_public_is_denied_and_not_missing(store, monkeypatch):
    monkeypatch.setenv("BEAM_TFREC_PUBLIC_BUCKETS", store.bucket)
    with pytest.raises(RunError, match="No credentials were sent"):
        storage.read(f"{store.root}/a")


@on("s3")
def test_a_public_bucket_needs_no_credentials_without_beam_either(store, monkeypatch):
    import boto3

    name = uuid.uuid4().hex
    boto3.client("s3").put_object(Bucket="bucket", Key=name, Body=b"open", ACL="public-read")
    store.reset()
    monkeypatch.setenv("BEAM_TFREC_PUBLIC_BUCKETS", "gs://other, s3://bucket")
    assert [storage.read(f"s3://bucket/{name}") for _ in range(12)] == [b"open"] * 12
    assert ["Authorization" in it.headers for it in store.details] == [False] * 12


@on("s3", "minio", "fake_gcs")
def test_every_request_to_a_requester_pays_bucket_says_who_pays(store, photos):
    for path in [photos.manifest, *photos.folder.glob("images/*")]:
        storage.write(f"{store.root}/{path.relative_to(photos.folder)}", path.read_bytes())
    store.reset()
    flags = [f"--requester_pays_buckets={store.bucket}", "--gcs_billing_project=mine", *IN_PROCESS]
    beam_tfrec.build(f"{store.root}/manifest.csv", f"{store.root}/out", pipeline_options=flags)
    storage.write(f"{store.root}/large", bytes(PART_BYTES + 1))
    storage.clone(f"{store.root}/large", f"{store.root}/copy")
    unpaid = [
        it.path
        for it in store.details
        if it.headers["x-amz-request-payer"] != "requester"
        and "userProject=mine" not in it.path
        # GCS bills an upload's parts to whoever began it.
        and "upload_id=" not in it.path
    ]
    assert len(store.details) > 30
    assert unpaid == []


@on("s3", "gcs")
def test_a_denial_names_the_options(store):
    store.fault = lambda *_: 403
    with pytest.raises(RunError, match="BEAM_TFREC_PUBLIC_BUCKETS or BEAM_TFREC_REQUESTER_PAYS"):
        storage.read(f"{store.root}/a")


@on("gcs")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"public_buckets": "bucket"}, '"bucket" is not one'),
        ({"public_buckets": "gs://bucket/folder"}, "takes whole buckets"),
        ({"requester_pays_buckets": "az://bucket"}, "is not one"),
        ({"public_buckets": "gs://b", "requester_pays_buckets": "gs://b"}, "both public and"),
        ({"requester_pays_buckets": "gs://bucket"}, "needs a project to bill"),
    ],
)
def test_settings_that_cannot_work_are_refused(store, settings, message):
    with pytest.raises(UsageError, match=message):
        storage.configure(settings)
        storage.stat(f"{store.root}/a")


def google_blob(path):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    bucket = Client(project=None, credentials=AnonymousCredentials()).bucket("bucket")
    return bucket.blob(path.removeprefix("gs://bucket/"))


@on("fake_gcs")
def test_nothing_written_to_gcs_may_be_served_from_a_cache(store):
    storage.write(f"{store.root}/report", b"1")
    storage.swap(f"{store.root}/lock", None, b"1")
    storage.clone(f"{store.root}/report", f"{store.root}/copy")
    for name in ("report", "lock", "copy"):
        (blob := google_blob(f"{store.root}/{name}")).reload()
        assert blob.cache_control == "no-store"


@on("fake_gcs")
def test_a_file_that_gcs_stores_gzipped_is_read_as_it_was_given(store):
    blob = google_blob(path := f"{store.root}/a.png")
    blob.content_encoding = "gzip"
    blob.upload_from_string(gzip.compress(bytes(5000)))
    assert storage.read_stamped(path) == (bytes(5000), storage.stat(path).stamp)
    with pytest.raises(storage.TooLarge):
        storage.read_stamped(path, 4999)
    assert [storage.read_range(path, 0, it) for it in (2, 4096)] == [bytes(2), bytes(4096)]


@on("azurite")
def test_a_late_twin_does_not_copy_over_a_finished_blob_again(store):
    storage.write(f"{store.root}/a", b"shard")
    storage.clone(f"{store.root}/a", f"{store.root}/b")
    store.reset()
    storage.clone(f"{store.root}/a", f"{store.root}/b")
    assert {method for method, _ in store.requests} == {"HEAD"}
    storage.write(f"{store.root}/b", b"damage")
    storage.clone(f"{store.root}/a", f"{store.root}/b")
    assert storage.read(f"{store.root}/b") == b"shard"


@on("azurite")
@pytest.mark.parametrize("variable", ["AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"])
def test_azure_takes_an_endpoint_with_a_key_or_a_token(store, monkeypatch, variable):
    from azure.storage.blob import generate_container_sas

    secret = store.client.credential.account_key
    if variable.endswith("TOKEN"):
        rights = {"permission": "racwdl", "expiry": "2100-01-01T00:00:00Z"}
        secret = generate_container_sas("account", "bucket", secret, **rights)
    monkeypatch.setenv(variable, secret)
    storage.configure({"blob_service_endpoint": f"{store.url}/account"})
    storage.write(f"{store.root}/a", b"signed")
    storage.clone(f"{store.root}/a", f"{store.root}/b")
    assert storage.read(f"{store.root}/b") == b"signed"


@on("azurite")
def test_azures_flag_reaches_the_workers(store, photos, monkeypatch):
    connection = os.environ["AZURE_STORAGE_CONNECTION_STRING"]
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    flags = ["--output", store.root, f"--azure_connection_string={connection}"]
    done = command("build", photos.manifest, *flags, "--json")
    assert json.loads(done.stdout)["written"] == 12, done.stderr


def test_an_error_never_shows_a_token():
    error = retry.failure("read", "az://b/a", OSError("no answer at /b/a?sp=r&sig=a%2Fb&sv=1"))
    assert str(error) == "Could not read az://b/a: no answer at /b/a?sp=r&sig=...&sv=1"


def test_azure_asks_for_an_account(monkeypatch):
    storage.configure({})
    for name in ("AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UsageError, match="Set AZURE_STORAGE_ACCOUNT"):
        storage.stat("az://bucket/a")
