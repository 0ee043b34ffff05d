"""Reading what a URL names, in ranges, through obstore.

The library's errors spell out a URL with its keys, so none is ever shown, or chained to ours.
"""

import base64
import collections
import functools
import io
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast
from urllib.parse import unquote_to_bytes

from tensortool.errors import FileError
from tensortool.system.streams import Stream, Url, Version, changed

try:
    import obstore
    from obstore.store import GCSStore, HTTPStore, S3Store
except ImportError as error:
    raise FileError(
        f"a URL needs a library that cannot be imported: {error}",
        hint="run pip install '.[remote]' in tensortool's source folder",
    ) from error

if TYPE_CHECKING:
    from obstore import GetOptions, GetResult
    from obstore.store import ClientConfig, RetryConfig

T = TypeVar("T")

PAUSES = (0.2, 0.6, 2.0)  # seconds before each further try
TIMEOUT = 15.0  # seconds of silence after which a request is given up

_REQUESTS_AT_ONCE = 16
# The limits of one request. A header is read in parts of the least size.
_LEAST_BYTES, _MOST_BYTES = 32 << 10, 4 << 20
# Ranges that lie this close are fetched as one.
_GAP_BYTES = 1 << 10
_KEPT_BYTES = 16 << 20

# Without any of these, requests go unsigned. The library would wait for a cloud's metadata service.
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_", "AWS_SKIP_SIGNATURE")
_GOOGLE_KEYS = ("GOOGLE_APPLICATION_", "GOOGLE_SERVICE_", "GOOGLE_BEARER_", "GOOGLE_SKIP_")

# The process that imported the library, whose threads do not survive a fork.
_PROCESS = os.getpid()
pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "tensortool-fetch")


class NoRangesError(FileError):
    """A server that answers a request for a range with the whole file."""


class Part(NamedTuple):
    """Some of an object's bytes, and what its server says of the whole."""

    data: memoryview
    size: int
    modified_ns: int
    # Its ETag, which changes with its content, or else the time.
    tag: str | int


class Remote:
    """The object at a URL, whose key is "", and those below it. Any thread may use it."""

    def __init__(self, url: Url) -> None:
        if os.getpid() != _PROCESS:
            raise FileError(
                "a URL cannot be read in a fork of a process that has read one",
                hint="start worker processes with multiprocessing's spawn or forkserver method",
            )
        self.url = url
        self._store, self._prefix = _connect(url)
        self._versions: dict[str, Version] = {}

    def get(self, key: str, start: int = 0, stop: int | None = None) -> Part | None:
        """Fetch an object, or a slice of it. Return None only if the server says that it has none.

        All slices of an object are of one version, or else this fails.
        """
        options: GetOptions = {}
        if stop is not None:
            options["range"] = (start, stop)
        elif start:
            options["range"] = {"suffix": -start} if start < 0 else {"offset": start}
        part = self._request(key, lambda path: _part(self._store.get(path, options=options)))
        version = (part.size, part.tag) if part else ()
        if options and self._versions.setdefault(key, version) != version:
            raise changed()
        return part

    def download(self) -> Iterator[bytes]:
        """Give the object from its start, as it arrives."""
        response = self._request("", lambda path: _unencoded(self._store.get(path)))
        if response is None:
            raise changed()
        try:
            yield from response.stream(_LEAST_BYTES)
            return
        except obstore.exceptions.BaseError as error:
            reason = _reason(error)
        raise FileError(f"cannot be fetched: {reason}")

    def folders(self, key: str) -> list[str] | None:
        """Name the folders below a key, or return None for a web server, which lists nothing."""
        if isinstance(self._store, HTTPStore):
            return None
        listing = self._request(key, self._store.list_with_delimiter)
        return [each.rpartition("/")[2] for each in listing["common_prefixes"]] if listing else []

    def _request(self, key: str, ask: Callable[[str], T]) -> T | None:
        """Try a few times. The library would not repeat a refusal, which is often a rate limit."""
        for pause in (0, *PAUSES):
            time.sleep(pause)
            try:
                return ask(f"{self._prefix}/{key}".strip("/"))
            except (FileNotFoundError, obstore.exceptions.NotFoundError):
                return None
            except (obstore.exceptions.BaseError, ValueError, NotImplementedError) as error:
                reason = _reason(error)
            if reason == _NO_RANGES:
                raise NoRangesError(reason)
        is_refused = re.search("answers 40[13]", reason)
        raise FileError(
            f"{key} cannot be fetched: {reason}".lstrip(),
            hint="are its keys given, and still valid?" if is_refused else None,
        )


_NO_RANGES = "its server does not send ranges of a file"
# From a pattern in the library's error to the reason that we give.
_REASONS = {
    "status code: 416": "it is empty or truncated",
    r"status code: (\d{3}[\w ]*)": r"the server answers \1",
    "RangeNotSupported|NotPartial": _NO_RANGES,
    "TimedOut|timed out": "the server does not answer in time",
    "ConnectionRefused": "the connection is refused",
    "dns error": "its host is unknown",
    "[Cc]ertificate": "the server's certificate is not trusted",
    "MissingContentLength": "the server does not say how long it is",
    "[Rr]edirect": "the server redirects it to no file",
    "Range": "the server sends another range than was asked for",
    "Body|Incomplete|Interrupted|ConnectionReset": "the connection ends early",
}


def _reason(error: Exception) -> str:
    text = re.sub(r"\w+://\S+", "", str(error))
    found = (
        match.expand(says) for sign, says in _REASONS.items() if (match := re.search(sign, text))
    )
    return next(found, "the request fails")


def _unencoded(response: "GetResult") -> "GetResult":
    encoding = response.attributes.get("Content-Encoding", "")
    if found := re.search(r"gzip|deflate|compress|zstd|\bbr\b", encoding.lower()):
        raise FileError(f"its server sends it encoded as {found[0]}", hint="download it first")
    return response


def _part(response: "GetResult") -> Part:
    meta, (start, stop) = _unencoded(response).meta, response.range
    data = memoryview(response.bytes())
    if len(data) != stop - start:
        raise ValueError("Incomplete")
    modified = int(meta["last_modified"].timestamp()) * 10**9
    return Part(data, meta["size"], modified, meta["e_tag"] or modified)


def _connect(url: Url) -> tuple[HTTPStore | S3Store | GCSStore, str]:
    """Return the library's store for a URL, and the path of the URL in it."""
    scheme, _, place = url.partition("://")
    if scheme not in ("http", "https", "s3", "gs"):
        raise FileError("it is no URL of a kind that is read", hint="use https://, s3:// or gs://")
    if scheme in ("s3", "gs") and (url.login or url.query):
        raise FileError(
            "the URL of a bucket takes no login and no query",
            hint="keys come from the environment; a signed URL starts with https://",
        )
    try:
        if scheme in ("http", "https"):
            return _web_store(url), ""
        bucket, _, path = place.partition("/")
        return _bucket_store(scheme, bucket), path.strip("/")
    except (obstore.exceptions.BaseError, ValueError):
        pass
    raise FileError("the URL, or a setting for it in the environment, is malformed")


def _client() -> "ClientConfig":
    silence = f"{TIMEOUT * 1000:.0f}ms"
    return {
        "allow_http": True,
        "connect_timeout": silence,
        "read_timeout": silence,
        "timeout": "1d",
    }


_NO_RETRIES: "RetryConfig" = {"max_retries": 0}


@functools.lru_cache(maxsize=16)
def _web_store(url: Url) -> HTTPStore:
    client, headers = _client(), {"Accept-Encoding": "identity"}
    if url.login:
        user, _, password = url.login.partition(":")
        login = base64.b64encode(unquote_to_bytes(f"{user}:{password}"))
        headers["Authorization"] = f"Basic {login.decode()}"
    client["default_headers"] = headers
    return HTTPStore(url.rstrip("/") + url.query, client_options=client, retry_config=_NO_RETRIES)


@functools.lru_cache(maxsize=16)
def _bucket_store(scheme: str, bucket: str) -> S3Store | GCSStore:
    settings: dict[str, Any] = {"client_options": _client(), "retry_config": _NO_RETRIES}
    keys = _AWS_KEYS if scheme == "s3" else _GOOGLE_KEYS
    if not any(name.startswith(keys) and value for name, value in os.environ.items()):
        settings["skip_signature"] = True
    if scheme == "gs":
        return GCSStore(bucket, **settings)
    if region := _region_of(bucket):
        settings["region"] = region
    return S3Store(bucket, **settings)


def _region_of(bucket: str) -> str | None:
    """Ask where a bucket lies, which S3 tells even in a refusal. The library does not ask."""
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = next(filter(None, map(os.environ.get, names)), "https://s3.amazonaws.com")
    try:
        response = urlopen(Request(f"{endpoint}/{bucket}", method="HEAD"), timeout=TIMEOUT)
    except HTTPError as refusal:
        response = refusal
    except OSError:  # the first request for data will say why
        return None
    with response:
        return cast("str | None", response.headers["x-amz-bucket-region"])


def open_url(url: Url) -> Stream:
    """Open the file at a URL. If its server sends no ranges, it is read like a pipe."""
    remote = Remote(url)
    try:
        start = remote.get("", 0, _LEAST_BYTES)
    except NoRangesError:
        return Stream(io.BufferedReader(_Download(remote.download())), path=url)
    if start is None:
        raise FileError("there is no such file")
    return _RemoteStream(remote, start)


class _Download(io.RawIOBase):
    """A file that arrives in pieces."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class _RemoteStream(Stream):
    """A file of which only what is read is fetched."""

    def __init__(self, remote: Remote, start: Part) -> None:
        self._remote, self._start = remote, start
        self._failure: FileError | None = None
        # Each thread's requests for what it will read next.
        self._ahead = threading.local()
        file = io.BufferedReader(_Windows(self.read_at, start))
        super().__init__(file, start.size, remote.url)

    def __exit__(self, *exception: object) -> None:
        """Fail if a request has failed. A library may have taken that for damage, and gone on."""
        super().__exit__()
        if self._failure and isinstance(exception[1], Exception | None):
            raise self._failure

    @property
    def version(self) -> Version:
        return self._start.size, self._start.tag

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        spans: list[range] = []
        for position, count in ranges:
            stop = min(position + count, self._start.size)
            if not 0 < stop - position <= _MOST_BYTES or stop <= len(self._start.data):
                continue
            is_near = spans and 0 <= position - spans[-1].stop <= _GAP_BYTES
            is_joined = is_near and stop - spans[-1].start <= _MOST_BYTES // 4
            spans.append(range(spans.pop().start if is_joined else position, stop))
        self._ahead.requests = collections.deque(
            (span, pool.submit(self._fetch, span.start, span.stop)) for span in spans
        )

    def read_at(self, position: int, buffer: memoryview) -> int:
        buffer = buffer[: max(self._start.size - position, 0)]
        stop = position + len(buffer)
        requests: collections.deque[tuple[range, Future[memoryview]]] | None
        requests = getattr(self._ahead, "requests", None)
        if not buffer or stop <= len(self._start.data):
            buffer[:] = self._start.data[position:stop]
        elif requests and position in requests[0][0] and stop <= requests[0][0].stop:
            span, request = requests[0]
            if stop == span.stop:
                requests.popleft()
            buffer[:] = request.result()[position - span.start : stop - span.start]
        else:

            def fill(offset: int) -> None:
                room = buffer[offset : offset + _MOST_BYTES]
                room[:] = self._fetch(position + offset, position + offset + len(room))

            list(pool.map(fill, range(0, len(buffer), _MOST_BYTES)))
        return len(buffer)

    def _fetch(self, start: int, stop: int) -> memoryview:
        if self._failure:
            raise self._failure
        try:
            part = self._remote.get("", start, stop)
        except FileError as error:
            self._failure = error
            raise
        assert part is not None  # or else it has changed
        return part.data


class _Windows(io.RawIOBase):
    """A seekable file that serves a library's many small reads from the ranges fetched last."""

    def __init__(self, read_at: Callable[[int, memoryview], int], start: Part) -> None:
        self._read_at, self._size, self._position = read_at, start.size, 0
        self._windows = collections.deque([(0, start.data)])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        start, data = self._window(len(buffer))
        data = data[self._position - start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _window(self, wanted: int) -> tuple[int, memoryview]:
        for start, data in self._windows:
            if 0 <= self._position - start < len(data):
                return start, data
        while sum(len(kept) for _, kept in self._windows) > _KEPT_BYTES:
            self._windows.popleft()
        # Whoever reads straight on gets twice as much each time.
        onward = 2 * len(data) if self._position == start + len(data) else _LEAST_BYTES
        data = memoryview(bytearray(min(max(wanted, onward), _MOST_BYTES)))
        self._windows.append((self._position, data[: self._read_at(self._position, data)]))
        return self._windows[-1]
