"""The comment in a `.npy` header, in which axis names and the like cross a pipe.

It is words of the form `key=value`. What has several fields is JSON, escaped as in a URL.
"""

import math
import re
from typing import Any

from tensortool.core.axes import check_names
from tensortool.core.coordinates import Coordinates, Ruler
from tensortool.core.spec import ArraySpec, Channel, Storage
from tensortool.errors import TensorToolError

STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# `numpy.load` refuses a header of more than 10,000 bytes.
MOST_RECORD_BYTES = 9000

_COMMENT = rf"""(?:{STRING}|[^#'"])*+#(.*)"""


def comment_for(spec: ArraySpec) -> str:
    pairs = ""
    if spec.names:
        pairs += " axes=" + ",".join(_escape(name or "") for name in spec.names)
    if spec.color:
        pairs += " color=" + _escape(spec.color)
    if spec.bits:
        pairs += f" bits={spec.bits}"
    if spec.nodata is not None:
        pairs += f" nodata={spec.nodata}"
    pairs += _records(spec) if records_fit(spec) else ""
    return pairs and " #" + pairs


def records_fit(spec: ArraySpec) -> bool:
    """Tell whether the comment has room for the coordinates and the channels."""
    return len(_records(spec)) <= MOST_RECORD_BYTES


def with_comment(spec: ArraySpec, header: str) -> ArraySpec:
    """Add to `spec` what the comment in a header's text says. Raise a `ValueError` if it is bad."""
    comment = re.match(_COMMENT, header)
    pairs = dict(word.partition("=")[::2] for word in comment[1].split()) if comment else {}
    if "axes" in pairs:
        names = tuple(_unescape(name) or None for name in pairs["axes"].split(","))
        try:
            check_names(names)
        except TensorToolError as error:
            raise ValueError from error
        if len(names) != len(spec.shape):
            raise ValueError
        spec = spec._replace(names=names if any(names) else None)
    if text := pairs.get("bits"):
        if not 0 < int(text) <= 16:
            raise ValueError
        spec = spec._replace(bits=int(text) if spec.dtype == "uint16" else None)
    if text := pairs.get("nodata"):
        nodata = int(text) if text.lstrip("-").isdigit() else float(text)
        spec = spec._replace(nodata=math.nan if math.isnan(nodata) else nodata)
    if "coordinates" in pairs:
        spec = spec._replace(
            coordinates=_coordinates(len(spec.shape), *_load(pairs["coordinates"]))
        )
    if "channels" in pairs:
        spec = spec._replace(
            channels=tuple(_channel(Channel(*each)) for each in _load(pairs["channels"]))
        )
    if "storage" in pairs:
        spec = spec._replace(storage=_storage(Storage(*_load(pairs["storage"]))))
    color = _printable(_unescape(pairs.get("color", "")))
    return spec._replace(color=None if color in ("", "RGB", "RGBA") else color)


def _records(spec: ArraySpec) -> str:
    storage = spec.storage if any(spec.storage) else None
    records = {"coordinates": spec.coordinates, "channels": spec.channels, "storage": storage}
    return "".join(f" {key}={_dump(record)}" for key, record in records.items() if record)


def _coordinates(rank: int, rulers: Any, dropped: Any, *rest: Any) -> Coordinates:
    coordinates = Coordinates(
        tuple(fields and _ruler(*fields) for fields in rulers),
        tuple(_ruler(*fields) for fields in dropped),
        *rest,
    )
    if len(rulers) > rank or not math.isfinite(coordinates.rotation().sum()):
        raise ValueError
    _printable(coordinates.system or "")
    return coordinates._replace(tags=tuple(dict(coordinates.tags).items()))


def _ruler(name: str, spacing: float, edge: float, unit: str | None) -> Ruler:
    if not (spacing and math.isfinite(spacing + edge)):
        raise ValueError
    return Ruler(_printable(name), spacing, edge, unit and _printable(unit))


def _channel(channel: Channel) -> Channel:
    _check_text(channel.role, channel.name, channel.unit)
    return channel._replace(scale=float(channel.scale), offset=float(channel.offset))


def _storage(storage: Storage) -> Storage:
    _check_text(storage.flavor, storage.masked_dtype, *dict(storage.axis_names).values())
    return storage


def _check_text(*fields: object) -> None:
    if not all(isinstance(field, str | None) for field in fields):
        raise ValueError


def _printable(text: str) -> str:
    """Refuse text with control characters, which a terminal would obey when it is shown."""
    if not str.isprintable(text):
        raise ValueError
    return text


def _dump(record: tuple[Any, ...]) -> str:
    import json

    return _escape(json.dumps(record, separators=(",", ":")), safe='[],:"+')


def _load(text: str) -> Any:
    import json

    def frozen(value: Any) -> Any:
        hash(value := tuple(map(frozen, value)) if isinstance(value, list) else value)
        return value

    return frozen(json.loads(_unescape(text)))


def _escape(text: str, safe: str = "") -> str:
    if text.isascii() and text.isalnum():  # spares almost every command the import
        return text
    from urllib.parse import quote

    return quote(text, safe=safe, errors="surrogateescape")


def _unescape(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text, errors="surrogateescape")
