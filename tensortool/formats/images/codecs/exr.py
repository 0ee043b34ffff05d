"""OpenEXR: named channels of linear light, or of any data. It is written losslessly."""

import io
import math
from typing import Any

import numpy as np
import OpenEXR

from tensortool.core.coordinates import Coordinates
from tensortool.core.resources import Note, check_memory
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
from tensortool.formats.images import tags
from tensortool.formats.images.codecs.exr_file import ExrFile
from tensortool.formats.images.picture import (
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    picture_spec,
    tolerate,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions, WriteOptions


def _check_dtype(spec: ArraySpec) -> None:
    """float64 is only what holds both the floats and the ids of an EXR input."""
    if np.float64 in _stored_dtypes(spec).values():
        raise FormatError(
            "EXR cannot hold float64", "round with --dtype float32, or write .tif or .npy"
        )


_TAGS = Meaning.GAMMA | Meaning.CHROMATICITIES | Meaning.TEXT
ABILITIES = {
    "exr": Abilities(
        ("float32", "float16", "uint32", "float64"),
        channels=range(1, 1025),
        colors=(PREMULTIPLIED,),
        settings=("compression",),
        meaning=_TAGS | Meaning.RESOLUTION | Meaning.CHANNEL_NAMES | Meaning.BAND_ROLES,
        check=_check_dtype,
    )
}
_USUAL_NAMES = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}
_ROLES = {"R": "red", "G": "green", "B": "blue", "Y": "gray", "A": "alpha"}
_LINEAR = 1.0
_STRUCTURAL = ("name", "type", "view")  # attributes that are text, but no description
# Attributes that are read, that tell how the old pixels were stored, or that derive from them.
_ACCOUNTED_FOR = {
    *("channels", "chromaticities", "dataWindow", "displayWindow", "pixelAspectRatio", "xDensity"),
    *("chunkCount", "compression", "dwaCompressionLevel", "lineOrder", "tiles", "type", "version"),
    *("preview", "screenWindowCenter", "screenWindowWidth"),
}


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    file = ExrFile(stream.read_rest(options.max_memory))
    chosen_frames(1, options.frame)
    header, *others = file.headers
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
        spec = tags.leaving_out(spec, "further parts")
    text = {k: v for k, v in header.items() if isinstance(v, str) and k not in _STRUCTURAL}
    if options.in_place:
        unread = sorted(header.keys() - text.keys() - _ACCOUNTED_FOR)
        spec = tags.leaving_out(spec, *tags.unread("attribute", unread))
    picture = Picture(spec, decode, rest=file.rest)
    return tags.tagged(picture, Metadata(text=tuple(text.items())), options)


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
    if resolution := tags.resolution_of(spec):
        header["xDensity"] = resolution[0]
        header["pixelAspectRatio"] = resolution[1] / resolution[0]
    names = _channel_names(spec)
    if names != sorted(names, key=_rank):
        note("EXR orders channels by their names, so they will be read in another order")
    if "A" in names and spec.color != PREMULTIPLIED:
        note("programs take EXR's colours as multiplied by alpha; these are written unchanged")
    planes = {
        name: _as_stored(frames[0, ..., number], name, dtype)
        for number, (name, dtype) in enumerate(_stored_dtypes(spec).items())
    }
    file = io.BytesIO()
    OpenEXR.File(header, planes).write(file)
    return [file.getbuffer()]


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
        spec = tags.leaving_out(spec, tags.ASPECT)
    if not np.array_equal(header["dataWindow"], header["displayWindow"]):
        spec = tags.leaving_out(spec, "a display window")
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
