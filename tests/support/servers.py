"""Object stores on loopback, each behind a proxy."""

import base64
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.proxy import Proxy

TOOLS = Path(__file__).parents[2] / ".tools"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None, f"{command} did not start"
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, port), pytest.MonkeyPatch.context() as patch:
        import boto3

        proxy = Proxy(port)
        patch.setenv("AWS_ENDPOINT_URL", proxy.url)
        boto3.client("s3").create_bucket(Bucket="bucket")
        yield proxy


@pytest.fixture(scope="session")
def gcs_server():
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1"]
    command += [f"--port={port}", "--in-memory", "--default-bucket=bucket"]
    with serving(command, port), pytest.MonkeyPatch.context() as patch:
        proxy = Proxy(port)
        patch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        yield proxy


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    import boto3

    port, folder, secret = free_port(), tmp_path_factory.mktemp("minio"), "not-a-secret"
    command = [TOOLS / "minio/bin/minio", "server", f"--address=127.0.0.1:{port}"]
    command += [f"--certs-dir={folder}/certs", folder / "data"]
    settings = {"ROOT_USER": "test", "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
    settings |= {"CALLHOME_ENABLE": "off", "CI_CD": "on"}
    environment = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    with serving(command, port, env=environment):
        proxy = Proxy(port)
        proxy.environment = {"AWS_ENDPOINT_URL": proxy.url, "AWS_SECRET_ACCESS_KEY": secret}
        proxy.client = boto3.client(
            "s3", endpoint_url=proxy.url, aws_access_key_id="test", aws_secret_access_key=secret
        )
        proxy.client.create_bucket(Bucket="bucket")
        yield proxy


@pytest.fixture(scope="session")
def fake_gcs_server(tmp_path_factory):
    proxy, folder = Proxy(port := free_port()), tmp_path_factory.mktemp("gcs")
    proxy.environment = {"STORAGE_EMULATOR_HOST": proxy.url}
    (folder / "bucket").mkdir()
    command = [TOOLS / "gcs/fake-gcs-server", "-scheme=http", "-host=127.0.0.1", f"-port={port}"]
    command += ["-backend=memory", f"-data={folder}", f"-external-url={proxy.url}"]
    with serving(command, port):
        yield proxy


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory):
    from azure.storage.blob import BlobServiceClient

    port, key = free_port(), base64.b64encode(b"not-a-secret").decode()
    command = [TOOLS / "azurite/node_modules/.bin/azurite-blob", "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry"]
    command += ["--skipApiVersionCheck", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"account:{key}"}
    with serving(command, port, env=environment, cwd=tmp_path_factory.mktemp("azurite")):
        proxy = Proxy(port)
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={proxy.url}/account"
        proxy.environment = {"AZURE_STORAGE_CONNECTION_STRING": connection}
        proxy.client = BlobServiceClient.from_connection_string(connection)
        proxy.client.create_container("bucket")
        yield proxy
