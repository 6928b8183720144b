"""An S3 endpoint on loopback that serves local files, each after a delay."""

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
def slow_store(files: list[Path]) -> Iterator[str]:
    """Yields the endpoint. File number N is s3://bucket/N."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(DELAY_SECONDS)
            data = files[int(unquote(self.path).rpartition("/")[2])].read_bytes()
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("ETag", f'"{len(data)}"')
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
