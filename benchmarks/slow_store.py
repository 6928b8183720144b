"""An S3 endpoint on loopback that serves local files, each after a delay."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

DELAY_SECONDS = 0.030


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def slow_store(files: list[Path] | Path) -> Iterator[str]:
    """Yields the endpoint. File number N is s3://bucket/N, or else the folder is the bucket."""

    def file_at(address: str) -> Path:
        key = unquote(address).split("/", 2)[2]
        return files / key if isinstance(files, Path) else files[int(key)]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(DELAY_SECONDS)
            if not (file := file_at(self.path)).is_file():
                self.send_response_only(404)
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            size = file.stat().st_size
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            first, last = (int(asked[1]), int(asked[2] or size)) if asked else (0, size)
            length = min(last + 1, size) - first
            self.send_response_only(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {first}-{first + length - 1}/{size}")
            self.send_header("Content-Length", str(length))
            self.send_header("ETag", f'"{size}"')
            self.end_headers()
            if self.command == "GET":
                with open(file, "rb") as opened:
                    self.connection.sendfile(opened, first, length)

        do_HEAD = do_GET

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
