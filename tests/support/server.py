"""A web server on 127.0.0.1 that also answers as S3 and Google's storage do, with faults."""

import email.utils
import gzip
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

REGION = "eu-north-1"


class Request(NamedTuple):
    path: str
    query: str
    range: str | None
    authorization: str | None


class Server(ThreadingHTTPServer):
    """Serves `root`, whose folders are the buckets.

    `fault` is given each request. It returns None, a status, or the name of a misbehaviour.
    """

    request_queue_size = 64

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.fault, self.delay = lambda request: None, 0
        self.requests, self.sizes, self.waiting, self.most_waiting = [], [], set(), 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client hangs up on a bad answer."""

    def environment(self):
        """Send here all that a client could ask: buckets, metadata, and by proxy any other host."""
        proxies = ("http_proxy", "https_proxy", "all_proxy")
        return {
            **dict.fromkeys((*proxies, *map(str.upper, proxies)), self.url),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1"),
            **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"), self.url),
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), self.url.split("/")[2]),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "GOOGLE_BASE_URL": self.url,
            "GOOGLE_BEARER_TOKEN": "dummy",
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.answer(301, headers={"x-amz-bucket-region": REGION})

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        headers = map(self.headers.get, ("Range", "Authorization"))
        request = Request(unquote(url.path), url.query, *headers)
        server.requests.append(request)
        server.waiting.add(self)
        server.most_waiting = max(server.most_waiting, len(server.waiting))
        time.sleep(server.delay)
        server.waiting.remove(self)
        fault, file = server.fault(request), server.root / request.path.lstrip("/")
        if isinstance(fault, int):
            self.answer(fault, f"no access to {self.path}".encode())
        elif fault == "silence":
            self.rfile.read(1)
        elif fault == "redirect":
            self.answer(302, headers={"Location": self.path.replace("/moved", "")})
        elif "list-type" in url.query:
            self.list(file, parse_qs(url.query).get("prefix", [""])[0])
        elif file.is_file():
            self.send(file, None if fault == "no ranges" else request.range, fault)
        else:
            self.answer(404)

    def list(self, bucket, prefix):
        folders = (each.name for each in (bucket / prefix).iterdir() if each.is_dir())
        rows = (f"<CommonPrefixes><Prefix>{prefix}{n}/</Prefix></CommonPrefixes>" for n in folders)
        self.answer(200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode())

    def send(self, file, wanted, fault):
        data, status = file.read_bytes(), file.stat()
        headers = {
            "ETag": f'"{status.st_mtime_ns}"',
            "Last-Modified": email.utils.formatdate(status.st_mtime, usegmt=True),
        }
        if fault == "gzip":
            data, headers["Content-Encoding"] = gzip.compress(data, 0), "gzip"
        if wanted:
            first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", wanted).groups()
            part = (
                slice(int(first), int(last or len(data)) + 1) if first else slice(-int(last), None)
            )
            start, stop, _ = part.indices(len(data))
            if start >= stop:
                return self.answer(416)
            start += fault == "other range"
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data = data[start : stop - (fault == "short")]
        self.answer(206 if wanted else 200, data, headers, is_cut=fault == "cut")

    def answer(self, status, data=b"", headers=(), is_cut=False):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.server.sizes.append(len(data))
        self.wfile.write(data[: len(data) // 2] if is_cut else data)
        self.close_connection = is_cut
