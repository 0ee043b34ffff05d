"""OpenEXR: named channels of linear light, or of any data. It is written losslessly."""

import contextlib
import io
from typing import Any

import numpy as np
import OpenEXR

from tensortool.core.coordinates import Coordinates
from tensortool.core.resources import Note
from tensortool.core.spec import PREMULTIPLIED, Array, ArraySpec, Channel, ColorTags, Metadata
from tensortool.formats.images import tags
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

_TAGS = Meaning.GAMMA | Meaning.CHROMATICITIES | Meaning.TEXT
ABILITIES = {
    "exr": Abilities(
        ("float32", "float16", "uint32"),
        channels=range(1, 1025),
        colors=(PREMULTIPLIED,),
        settings=("compression",),
        meaning=_TAGS | Meaning.RESOLUTION | Meaning.CHANNEL_NAMES | Meaning.BAND_ROLES,
    )
}
_DTYPES = {"HALF": "float16", "FLOAT": "float32", "UINT": "uint32"}
_USUAL_NAMES = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}
_ROLES = {"R": "red", "G": "green", "B": "blue", "Y": "gray", "A": "alpha"}
_MULTIPART = 0x10  # in the second byte of the version
_LINEAR = 1.0
_STRUCTURAL = ("name", "type", "view")  # attributes that are text, but no description


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    chosen_frames(1, options.frame)
    # The newer `File` tells no types before it has read the pixels, and prints its errors.
    file = OpenEXR.InputFile(io.BytesIO(data))
    stored = file.header()["channels"]
    header = OpenEXR.File(io.BytesIO(data), header_only=True).header()
    if header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
        raise ValueError("its pixels are deep, with many samples each")
    if any((channel.xSampling, channel.ySampling) != (1, 1) for channel in stored.values()):
        raise ValueError("its channels are subsampled")
    names = sorted(stored, key=_rank)
    dtypes = [np.dtype(_DTYPES[str(stored[name].type)]) for name in names]
    (left, top), (right, bottom) = (map(int, corner) for corner in header["dataWindow"])
    plane = bottom - top + 1, right - left + 1

    def read_rows(pixels: Array, start: int, stop: int) -> None:
        channels = file.channels(names, scanLine1=top + start, scanLine2=top + stop - 1)
        for number, samples in enumerate(channels):
            rows = np.frombuffer(samples, dtypes[number]).reshape(-1, plane[1])
            pixels[start:stop, :, number] = rows

    def decode() -> Array:
        pixels = np.zeros((*plane, len(names)), spec.dtype)
        try:
            read_rows(pixels, 0, plane[0])
        except OSError as error:
            tolerate(str(error), "EXR", options, note)
            rows = range(plane[0])
            with contextlib.suppress(OSError):  # the library prints each failure, so stop at one
                for row in rows[::-1] if header["lineOrder"] == OpenEXR.DECREASING_Y else rows:
                    read_rows(pixels, row, row + 1)
        return pixels

    spec = _described(picture_spec(1, *plane, len(names), np.result_type(*dtypes)), names, header)
    if data[5] & _MULTIPART:
        spec = tags.leaving_out(spec, "further parts")
    text = [(k, v) for k, v in header.items() if isinstance(v, str) and k not in _STRUCTURAL]
    return tags.tagged(Picture(spec, decode), Metadata(text=tuple(text)), options)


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
    planes = {name: np.ascontiguousarray(frames[0, ..., n]) for n, name in enumerate(names)}
    file = io.BytesIO()
    OpenEXR.File(header, planes).write(file)
    return [file.getbuffer()]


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
