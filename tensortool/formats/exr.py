"""OpenEXR: named channels of linear light, or of any data. It is written losslessly."""

import contextlib
import io
import math
import struct
import sys
import threading
from typing import Any

import numpy as np
import OpenEXR

from tensortool.core.coordinates import Coordinates
from tensortool.core.resources import Loss, Note, check_memory
from tensortool.core.spec import (
    PREMULTIPLIED,
    Array,
    ArraySpec,
    Channel,
    ColorTags,
    DType,
    Metadata,
    Storage,
)
from tensortool.errors import FormatError
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Along, Fate, Fates
from tensortool.formats.picture import (
    ASPECT,
    STRAIGHT_ALPHA,
    Encoded,
    Header,
    PictureFormat,
    picture_spec,
    resolution_of,
    tagged,
    tolerate,
)

_DTYPES = tuple(map(np.dtype, ("uint32", "float16", "float32")))  # by the file's number
_CHANNEL_SIZE = 16  # after its name: the type, a flag and the sampling
_MULTIPART = 0x10  # in the second byte of the version
_ROWS_PER_CHUNK = (1, 16, 32, 256)  # the compression decides
_STDOUT_LOCK = threading.Lock()

_TAGS = Holds.GAMMA | Holds.CHROMATICITIES | Holds.TEXT

_USUAL_NAMES = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}
_ROLES = {"R": "red", "G": "green", "B": "blue", "Y": "gray", "A": "alpha"}
_LINEAR = 1.0
_MOST_ALPHA = 2.0  # a filter may overshoot 1, but beyond this the values have another scale
_DEFAULTS: dict[str, Any] = {"screenWindowCenter": (0, 0), "screenWindowWidth": 1}
# Any other attribute that is text is private, as the text of other formats is.
FATES = Fates(
    "exr",
    "attribute",
    changed=(
        *("channels", "chromaticities", "dataWindow", "displayWindow"),
        *("pixelAspectRatio", "xDensity"),
    ),
    carried=(
        *("name", "view", "multiView", "envmap", "wrapmodes", "whiteLuminance", "adoptedNeutral"),
        *("worldToCamera", "framesPerSecond", "captureRate", "timeCode", "keyCode", "imageCounter"),
        *("focus", "expTime", "aperture", "isoSpeed", "shutterAngle", "tStop", "colorInteropID"),
        *("nominalFocalLength", "effectiveFocalLength", "pinholeFocalLength"),
    ),
    private=("longitude", "latitude", "altitude", "utcOffset"),
    stale=(
        *("chunkCount", "compression", "dwaCompressionLevel", "lineOrder", "tiles", "type"),
        *("version", "preview"),
    ),
)


class _File:
    """The first part of a file, and the headers of all."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._attributes, self._table = self._locate_attributes(8)
        self._data = self._with_valid_text()
        self.has_lost_letters = self._data is not data
        try:
            parts = OpenEXR.File(io.BytesIO(self._data), header_only=True).parts
        except RuntimeError as error:
            raise ValueError("its header cannot be read") from error
        self.headers: list[dict[str, Any]] = [dict(part.header) for part in parts]
        self._is_multipart = bool(data[5] & _MULTIPART)
        for _ in parts[1:]:
            _, self._table = self._locate_attributes(self._table)
        self._table += self._is_multipart  # an empty header ends the list

    def dtypes(self) -> dict[str, DType]:
        """Return each channel's type, which the library tells only once it has the pixels."""
        found, position = {}, self._attributes[b"channels"][1]
        while self._data[position]:
            name, position = self._text(position)
            found[name.decode()] = _DTYPES[self._data[position]]
            position += _CHANNEL_SIZE
        return found

    def planes(self) -> dict[str, Array]:
        offsets = [0] if self._is_multipart else self._offsets()
        # The library finds the chunks that the table leaves at zero.
        if all(offsets) and self._end_of(max(offsets, default=0)) > len(self._data):
            raise OSError("it is truncated")
        return _read_planes(self._data)

    def planes_before_cut(self) -> tuple[int, dict[str, Array]]:
        """Return the first row and the planes of the chunks that a truncated file still has."""
        offsets, header = self._offsets(), self.headers[0]
        whole = [n for n, offset in enumerate(offsets) if self._end_of(offset) <= len(self._data)]
        if self._is_multipart or "tiles" in header or len(whole) in (0, len(offsets)):
            raise ValueError("no part of its pixels can be decoded")
        (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
        rows = next(n for n in _ROWS_PER_CHUNK if n * len(offsets) > bottom - top)
        first, last = top + rows * whole[0], min(top + rows * (whole[-1] + 1) - 1, bottom)
        patched = bytearray(self._data)
        _, window = self._attributes[b"dataWindow"]
        struct.pack_into("<4i", patched, window, left, first, right, last)
        struct.pack_into(f"<{len(whole)}Q", patched, self._table, *(offsets[n] for n in whole))
        return first - top, _read_planes(bytes(patched))

    def record(self, name: str) -> bytes:
        """Return an attribute as it is stored: its name, its type, its size and its value."""
        start, value = self._attributes[name.encode()]
        return self._data[start : value + self._number(value - 4)]

    def with_records(self, records: bytes) -> Encoded:
        """Return a file of one part with more attributes, which move all its chunks."""
        offsets, view = [at + len(records) for at in self._offsets()], memoryview(self._data)
        table = struct.pack(f"<{len(offsets)}Q", *offsets)
        return [view[: self._table - 1], records + b"\0", table, view[self._table + len(table) :]]

    def rest(self) -> bytes:
        """Return the bytes after the last chunk."""
        return self._data[self._end_of(max(self._offsets(), default=0)) :]

    def _with_valid_text(self) -> bytes:
        """Return the file with ? for each byte of text that is not UTF-8, as the library needs."""
        data = self._data
        for start, value in self._attributes.values():
            if data[start : value - 4].endswith(b"\0string\0"):
                text = data[value : value + self._number(value - 4)]
                valid = text.decode(errors="surrogateescape").encode(errors="replace")
                if valid != text:
                    data = data[:value] + valid + data[value + len(text) :]
        return data

    def _text(self, position: int) -> tuple[bytes, int]:
        end = self._data.index(0, position)
        return self._data[position:end], end + 1

    def _number(self, position: int, size: int = 4) -> int:
        return int.from_bytes(self._data[position : position + size], "little")

    def _locate_attributes(self, position: int) -> tuple[dict[bytes, tuple[int, int]], int]:
        """Return where each attribute of one header and its value start, and the header's end."""
        found = {}
        while self._data[start := position]:
            name, position = self._text(position)
            _, position = self._text(position)  # its type
            found[name] = start, position + 4
            position += 4 + self._number(position)
        return found, position + 1

    def _offsets(self) -> list[int]:
        """Return the table of chunks, which ends where the first of them begins."""
        offsets, position, end = [], self._table, len(self._data)
        while position < end:
            offsets.append(self._number(position, 8))
            position, end = position + 8, min(end, offsets[-1])
        return offsets

    def _end_of(self, chunk: int) -> int:
        """Return where a chunk ends. Its data follows its part's number, its place and its size."""
        if not 0 < chunk < len(self._data):
            return len(self._data) + 1
        header = self.headers[self._number(chunk) if self._is_multipart else 0]
        size_at = chunk + 4 * self._is_multipart + (16 if "tiles" in header else 4)
        return size_at + 4 + self._number(size_at)


class _Complaints:
    """Stands in for standard output, and keeps what one thread prints. Others pass through."""

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.get_ident()
        self.text = ""

    def write(self, text: str) -> int:
        if threading.get_ident() != self._thread:
            return self._stdout.write(text)
        self.text += text
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)


def _read_planes(data: bytes) -> dict[str, Array]:
    # Of a part that it cannot decode, the library only prints a line, and goes on with the next.
    with _STDOUT_LOCK, contextlib.redirect_stdout(_Complaints()) as complaints:
        file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
    if not file.parts or file.parts[0].part_index or "part 0 " in complaints.text:
        raise OSError(complaints.text.partition(" - ")[2].strip() or "its pixels cannot be read")
    return {name: channel.pixels for name, channel in file.channels().items()}


def _check_dtype(spec: ArraySpec) -> None:
    """Refuse float64, unless it only stands for an EXR input's mix of floats and integers."""
    if np.float64 in _stored_dtypes(spec).values():
        raise FormatError(
            "EXR cannot hold float64", "round with --dtype float32, or write .tif or .npy"
        )


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    file = _File(data)
    header, *others = file.headers
    if file.has_lost_letters and options.keep_metadata:
        note(Loss("letters of its text that are not UTF-8 become ?"))
    if header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
        raise ValueError("its pixels are deep, with many samples each")
    if any((channel.xSampling, channel.ySampling) != (1, 1) for channel in header["channels"]):
        raise ValueError("its channels are subsampled")
    dtypes = file.dtypes()
    names = sorted(dtypes, key=_rank)

    def decode() -> Array:
        if others:  # the library decodes them all
            samples = sum(math.prod(_plane(part)) * len(part["channels"]) for part in file.headers)
            check_memory("the file's parts", 4 * samples, options.max_memory)
        try:
            top, planes = 0, file.planes()
        except OSError as error:
            tolerate(str(error), "EXR", options, note)
            top, planes = file.planes_before_cut()
        pixels = np.zeros((*_plane(header), len(names)), spec.dtype)
        for number, name in enumerate(names):
            pixels[top : top + len(planes[name]), :, number] = planes[name]
        return pixels

    spec = picture_spec(1, *_plane(header), len(names), np.result_type(*dtypes.values()))
    spec = _described(spec, names, header)
    if len(set(dtypes.values())) > 1:
        pairs = tuple((name, dtypes[name].name) for name in names)
        spec = spec._replace(storage=Storage(channel_dtypes=pairs))
    if others:
        spec = spec.leaving_out("further parts")
    text, found = {}, {}
    for name, value in header.items():
        fate = FATES.fate(name)
        if fate is Fate.UNKNOWN and isinstance(value, str):
            text[name] = value
        elif name not in _DEFAULTS or not np.array_equal(value, _DEFAULTS[name]):
            found[name] = file.record(name) if fate in (Fate.CARRIED, Fate.PRIVATE) else None
    spec = FATES.account(spec, found, options)
    picture = Header(spec, decode, rest=file.rest)
    return tagged(picture, Metadata(text=tuple(text.items())), options)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    is_raw = options.compression == 0
    header: dict[str, Any] = dict((spec.metadata or Metadata()).text)
    header["type"] = OpenEXR.scanlineimage
    header["compression"] = OpenEXR.NO_COMPRESSION if is_raw else OpenEXR.ZIP_COMPRESSION
    _, gamma, corners = spec.color_tags or ColorTags()
    if gamma not in (None, _LINEAR):
        note("EXR holds linear light, so the input's gamma is dropped; its values are unchanged")
    if corners:
        header["chromaticities"] = (*corners[2:], *corners[:2])
    if resolution := resolution_of(spec):
        header["xDensity"] = resolution[0]
        header["pixelAspectRatio"] = resolution[1] / resolution[0]
    names = _channel_names(spec)
    if names != sorted(names, key=_rank):
        note("EXR orders channels by their names, so they will be read in another order")
    pixels = frames[0]
    if "A" in names and spec.color != PREMULTIPLIED:
        pixels = _premultiplied(pixels, spec, note)
    planes = {
        name: _as_stored(pixels[..., number], name, dtype)
        for number, (name, dtype) in enumerate(_stored_dtypes(spec).items())
    }
    file = io.BytesIO()
    OpenEXR.File(header, planes).write(file)
    if records := b"".join(FATES.carried(spec).values()):
        return _File(file.getvalue()).with_records(records)
    return [file.getbuffer()]


def _premultiplied(pixels: Array, spec: ArraySpec, note: Note) -> Array:
    """Multiply the colours by alpha, if the input's format says that they are not yet."""
    marks, alpha = STRAIGHT_ALPHA.carried(spec).get("straight"), pixels[..., -1:]
    is_straight = isinstance(marks, Along) and marks.entries[-1]
    if not (is_straight and pixels.dtype.kind == "f" and alpha.max() < _MOST_ALPHA):
        note("programs take EXR's colours as multiplied by alpha; these are written unchanged")
        return pixels
    note("EXR's colours are multiplied by alpha, and the input's were not, so now they are")
    return np.concatenate([pixels[..., :-1] * alpha, alpha], axis=-1)


def _plane(header: dict[str, Any]) -> tuple[int, int]:
    (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
    return bottom - top + 1, right - left + 1


def _stored_dtypes(spec: ArraySpec) -> dict[str, DType]:
    """Give each channel the type that it had in the input, unless the array's type has changed."""
    own = dict(spec.storage.channel_dtypes)
    if not own or np.result_type(*own.values()) != spec.dtype:
        own = {}
    return {name: np.dtype(own.get(name, spec.dtype)) for name in _channel_names(spec)}


def _as_stored(plane: Array, name: str, dtype: DType) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        stored = np.ascontiguousarray(plane, dtype)
    if dtype.kind == "u" and plane.dtype != dtype and not np.array_equal(stored, plane):
        raise FormatError(
            f"the channel {name!r} holds whole numbers, such as ids, and they have been blended",
            hint="use --mode nearest, or write floats with --dtype float32",
        )
    return stored


def _described(spec: ArraySpec, names: list[str], header: dict[str, Any]) -> ArraySpec:
    is_usual = names == list(_USUAL_NAMES.get(len(names), ""))
    if not is_usual:
        spec = spec._replace(channels=tuple(Channel(_ROLES.get(name), name) for name in names))
    elif "A" in names:
        spec = spec._replace(color=PREMULTIPLIED)
    if corners := header.get("chromaticities"):
        spec = spec._replace(color_tags=ColorTags(chromaticities=(*corners[6:], *corners[:6])))
    aspect, dots = header["pixelAspectRatio"], header.get("xDensity", 0)
    if dots > 0:
        dots_per_inch = Coordinates.of_resolution(spec.names or (), dots, dots * aspect)
        spec = spec._replace(coordinates=dots_per_inch)
    elif aspect != 1:
        spec = spec.leaving_out(ASPECT)
    if not np.array_equal(header["dataWindow"], header["displayWindow"]):
        spec = spec.leaving_out("a display window")
    return spec


def _rank(name: str) -> tuple[str, int, str]:
    """Order channels by layer, and within one as R, G, B and A; the file sorts them by name."""
    layer, _, own = name.rpartition(".")
    order = "R", "G", "B", "X", "Y", "A", "Z"
    return layer, order.index(own) if own in order else len(order), own


def _channel_names(spec: ArraySpec) -> list[str]:
    count = spec.shape[-1]
    given = [channel.name for channel in spec.channels or () if channel.name]
    if len(set(given)) == count:
        return given
    is_data = count in (2, 4) and spec.channels and spec.channels[-1].role != "alpha"
    if count in _USUAL_NAMES and not is_data:
        return list(_USUAL_NAMES[count])
    return [f"C{number:04}" for number in range(count)]


_ABILITIES = Abilities(
    dtypes=("float32", "float16", "uint32", "float64"),
    channels=range(1, 1025),
    colors=(PREMULTIPLIED,),
    settings=("compression",),
    holds=_TAGS | Holds.RESOLUTION | Holds.CHANNEL_NAMES | Holds.BAND_ROLES,
    tables=(FATES,),
    check=_check_dtype,
)
FORMATS: dict[str, Format] = {"exr": PictureFormat("exr", _ABILITIES, header, encode)}
