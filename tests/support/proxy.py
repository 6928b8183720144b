"""A proxy in front of an emulated store. It counts requests, and does what the services do.

The emulators never refuse a write for its rate, store each chunk of an upload whole, and accept
credentials for ever. S3, GCS and Azure are documented to do otherwise.
"""

import http.client
import json
import re
import socket
import threading
import time
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

_BLOCK_BYTES = 1 << 18
# Azure's client asks for a whole blob as a range of 32 MiB.
_WHOLE_BLOB = f"bytes=0-{(32 << 20) - 1}"

DROP = "drop"
"""The connection is cut in the middle of the answer."""
LOST_ANSWER = "lost answer"
"""The store does what was asked, and the connection is cut before any answer."""
CONFLICT = "conflict"
"""A conditional write meets another that is under way. Other requests pass."""
EXPIRED = "expired"
"""The store says, in its own words, that the credentials have expired."""
CORRUPT = "corrupt"
"""One byte is changed, in what is uploaded or in a whole object that is downloaded."""
CORRUPT_RANGE = "corrupt range"
"""One byte is changed in a range of an object, for which no store gives a checksum."""
HALF_STORED = "half stored"
"""GCS stores half of a chunk, and says so. Other requests pass."""
HALF_STORED_AND_FAILED = "half stored and failed"
"""GCS stores half of a chunk, and answers 503. Other requests pass."""
NOT_STORED = "not stored"
"""GCS stores none of a chunk, and says so. Other requests pass."""


class Request(NamedTuple):
    method: str
    path: str
    headers: http.client.HTTPMessage
    size: int


class _Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    content: bytes = b""


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` may give a status to answer with, or one of the faults above.

    Attributes:
        environment: The variables that send a client here.
        expired_credentials: Text that marks a request's Authorization header as expired.
        seconds_between_writes: How soon GCS lets one name be written again. The service's is 1.
        faults_met: Each fault that changed a request or its answer.
    """

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forward)
        # Or the kernel would take a whole part at once, and a slow link would seem a slow answer.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        self.target = port
        self.environment = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.writing = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        self.details = []
        self.faults_met = []
        self.uplink_bytes_per_second = float("inf")
        self.fault = lambda method, path: None
        self.expired_credentials = None
        self.seconds_between_writes = 0
        self.last_written = {}
        self.bytes_stored = {}

    def handle_error(self, *_):
        pass


def _flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, body = self.server, self._receive(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        proxy.details.append(Request(self.command, self.path, self.headers, len(body)))
        fault, expired = proxy.fault(self.command, self.path), proxy.expired_credentials
        if expired and expired in self.headers.get("Authorization", ""):
            fault = EXPIRED
        name = self._name_written_to_gcs(body) if proxy.seconds_between_writes else None
        with proxy.writing if name else nullcontext():
            if name and time.monotonic() < proxy.last_written.get(name, 0):
                fault = 429
            answer = self._answer(fault, body)
            if name and answer.status < 300:
                proxy.last_written[name] = time.monotonic() + proxy.seconds_between_writes
        self._send(answer, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass

    def _receive(self, size):
        blocks = []
        for offset in range(0, size, _BLOCK_BYTES):
            blocks.append(self.rfile.read(min(_BLOCK_BYTES, size - offset)))
            time.sleep(len(blocks[-1]) / self.server.uplink_bytes_per_second)
        return b"".join(blocks)

    @property
    def _is_gcs(self):
        return "/storage/v1/" in self.path

    @property
    def _is_azure(self):
        return "x-ms-version" in self.headers

    def _name_written_to_gcs(self, body):
        if not self._is_gcs or self.command not in ("POST", "DELETE"):
            return None
        if "uploadType=" in self.path:
            return json.loads(re.search(rb'"name": (".*?")', body)[1])
        return unquote(self.path.partition("?")[0].rpartition("/o/")[2])

    def _answer(self, fault, body):
        if refusal := self._refusal(fault):
            self.server.faults_met.append(fault)
            return refusal
        is_form = "uploadType=multipart" in self.path
        is_content = is_form or (self.command == "PUT" and "comp=blocklist" not in self.path)
        if fault == CORRUPT and is_content and body:
            self.server.faults_met.append(fault)
            body = _flipped(body, body.rindex(b"\r\n--") - 1 if is_form else len(body) // 2)
        if self._is_gcs and self.command == "PUT":
            return self._store_chunk(fault, body)
        answer = self._ask(body)
        is_object = "alt=media" in self.path or "etag" in {it.lower() for it, _ in answer.headers}
        if self.command == "GET" and answer.status < 300 and is_object and answer.content:
            asked = self.headers["Range"] or self.headers["x-ms-range"]
            if fault == (CORRUPT if asked in (None, _WHOLE_BLOB) else CORRUPT_RANGE):
                self.server.faults_met.append(fault)
                return answer._replace(content=_flipped(answer.content, len(answer.content) // 2))
        return answer

    def _refusal(self, fault):
        conditions = "If-Match" in self.headers or "If-None-Match" in self.headers
        if isinstance(fault, int):
            return _Answer(fault, [("Content-Length", "0")])
        if fault == CONFLICT and self.command in ("PUT", "POST"):
            if conditions or "ifGenerationMatch" in self.path:
                return self._error(409, "ConditionalRequestConflict")
        if fault == EXPIRED and (self._is_gcs or self._is_azure):
            return self._error(401, "InvalidAuthenticationInfo")
        return self._error(400, "ExpiredToken") if fault == EXPIRED else None

    def _error(self, status, code):
        if self.command == "HEAD":
            return _Answer(status, [("Content-Length", "0")])
        if self._is_gcs:
            text = json.dumps({"error": {"code": status, "message": code}})
            return _Answer(status, [("Content-Type", "application/json")], text.encode())
        text = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return _Answer(status, [("Content-Type", "application/xml")], text.encode())

    def _store_chunk(self, fault, body):
        """GCS ignores bytes that it has already. Its answer says how many it has in all."""
        start, total = re.fullmatch(r"bytes (\d+)-\d+/(.+)", self.headers["Content-Range"]).groups()
        stored = self.server.bytes_stored.get(self.path, 0)
        if int(start) > stored:
            return self._error(400, "The offset exceeds the size that is already uploaded")
        body = body[stored - int(start) :]
        if fault in (HALF_STORED, HALF_STORED_AND_FAILED, NOT_STORED):
            self.server.faults_met.append(fault)
            blocks = 0 if fault == NOT_STORED else len(body) // 2 // _BLOCK_BYTES
            body = body[: blocks * _BLOCK_BYTES]
            del self.headers["x-goog-hash"]
        end = self.server.bytes_stored[self.path] = stored + len(body)
        if body:
            self.headers.replace_header("Content-Range", f"bytes {stored}-{end - 1}/{total}")
            self.headers.replace_header("Content-Length", str(len(body)))
            if (answer := self._ask(body)).status != 308:
                return answer
        if fault == HALF_STORED_AND_FAILED:
            return _Answer(503, [])
        return _Answer(308, [("Range", f"bytes=0-{end - 1}")] if end else [])

    def _ask(self, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
        passed = {name: value for name, value in self.headers.items() if name != "Expect"}
        connection.request(self.command, self.path, body, passed)
        answer = connection.getresponse()
        return _Answer(answer.status, answer.getheaders(), answer.read())

    def _send(self, answer, fault):
        self.close_connection = fault in (DROP, LOST_ANSWER)
        if self.close_connection:
            self.server.faults_met.append(fault)
        if fault == LOST_ANSWER:
            return
        self.send_response_only(answer.status)
        for name, value in answer.headers:
            is_ours = name.lower() == "content-length" and self.command != "HEAD"
            if name.lower() not in ("connection", "transfer-encoding") and not is_ours:
                self.send_header(
                    name, value.replace(f":{self.server.target}/", f":{self.server.server_port}/")
                )
        content = answer.content
        if self.command != "HEAD":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2] if fault == DROP else content)
