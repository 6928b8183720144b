"""Real S3 and GCS servers on loopback, and a proxy in front of them that counts and misbehaves."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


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


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` may give a status to answer with, or "drop" to cut the connection."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target = port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        self.fault = lambda method, path: None

    def handle_error(self, *_):
        pass


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        status, headers, content = fault, [("Content-Length", "0")], b""
        if fault in (None, "drop"):
            connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
            passed = {name: value for name, value in self.headers.items() if name != "Expect"}
            connection.request(self.command, self.path, body, passed)
            answer = connection.getresponse()
            status, headers, content = answer.status, answer.getheaders(), answer.read()
        self.send_response_only(status)
        for name, value in headers:
            is_ours = name.lower() == "content-length" and self.command != "HEAD"
            if name.lower() not in ("connection", "transfer-encoding") and not is_ours:
                self.send_header(
                    name, value.replace(f":{self.server.target}/", f":{self.server.server_port}/")
                )
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.close_connection = fault == "drop"
        with suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2] if fault == "drop" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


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
