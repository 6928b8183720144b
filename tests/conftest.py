import functools
import os
import uuid
from pathlib import Path

import objsize
import pytest

# No client may look for a metadata server, or use real credentials.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    GLOO_SOCKET_IFNAME="lo",
    TF_CPP_MIN_LOG_LEVEL="2",
    TFDS_DISABLE_GCS="1",
)
pytest.register_assert_rewrite("tests.support")

from beam_tfrec import storage  # noqa: E402
from beam_tfrec.storage import retry  # noqa: E402
from tests.support.data import Photos, build  # noqa: E402
from tests.support.kinds import KINDS  # noqa: E402
from tests.support.servers import (  # noqa: E402, F401
    azurite_server,
    fake_gcs_server,
    gcs_server,
    minio_server,
    s3_server,
)

# Beam weighs each side input with objsize, which by default first lists every loaded module.
# Once a test has imported TensorFlow, that is a fifth of a small build.
objsize.default_settings.update(exclude_modules_globals=False)

TESTS = Path(__file__).parent
NEED_REAL_SYNCS = (TESTS / "building/test_faults.py", TESTS / "simulation", TESTS / "storage")
REAL_FSYNC = os.fsync


@pytest.fixture(scope="session", autouse=True)
def _no_syncs():
    """A small build syncs dozens of times, and most tests would only wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def _real_syncs_where_they_matter(request, monkeypatch):
    if any(request.path.is_relative_to(place) for place in NEED_REAL_SYNCS):
        monkeypatch.setattr(os, "fsync", REAL_FSYNC)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def photos(tmp_path):
    """Twelve images of different sizes, labelled cat and dog, and their manifest."""
    return Photos(tmp_path / "photos", 12)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def s3(request, monkeypatch):
    """A new folder in a bucket on loopback."""
    server = request.getfixturevalue("s3_server")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.reset()
    storage.configure({"changed": True})
    storage.configure({})
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("BEAM_TFREC_TEST_DATA")):
        pytest.skip("BEAM_TFREC_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def dataset_of(tmp_path_factory):
    """Builds each kind once, for tests that only read it."""

    @functools.cache
    def dataset_of(kind):
        draw, options = KINDS[kind]
        folder = tmp_path_factory.mktemp("kind")
        build(draw(folder), folder / "out", num_shards=2, **options)
        return folder / "out"

    return dataset_of
