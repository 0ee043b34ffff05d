"""JPEG 2000, in a JP2 file or as a bare codestream. It is lossless unless a quality is given."""

import re
import struct

import imagecodecs
import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, Array, ArraySpec, Metadata
from tensortool.formats import iso_boxes
from tensortool.formats.format import ON_A_MAP, Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Fates, note_losses
from tensortool.formats.picture import (
    OTHER_PICTURES,
    Encoded,
    Header,
    PictureFormat,
    partial_bits,
    per_inch,
    picture_spec,
    resolution_of,
    scale_to_uint8,
    tagged,
    whole_dots,
)

_CODESTREAM = Abilities(
    dtypes=("uint8", "uint16", "int8", "int16"), bits=range(9, 16), settings=("quality",)
)

_CODESTREAM_START, _TILE_START, _CODESTREAM_END = b"\xff\x4f", b"\xff\x90", b"\xff\xd9"
_COMMENT = b"\xff\x64"
# Encoders leave their name or a list of the layers there, which is stale.
_OF_AN_ENCODER = re.compile(
    rb"Created by OpenJPEG|Created by Grok|Kakadu-v|Kdu-Layer-Info|Creator: JasPer"
)
_SIZE_SEGMENT = struct.Struct(">8x4I16xHB")  # far corner, near corner, components, first depth
_NAMED_SPACE, _PROFILE = b"\1\0\0", b"\2\0\0"  # how a colr box begins
_LAB = "CIELab"
_SPACES = {12: CMYK, 14: _LAB}
_EXIF_UUID = b"JpgTiffExif->JP2"
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_GML_LABEL = b"gml.data"
_RESOLUTION = struct.Struct(">4H2b")  # dots per metre, down and across: ratios, then powers of ten
_LOSSLESS = 100

# A box goes by its kind, unless its UUID or its label says more.
_NAMES = {_EXIF_UUID: "EXIF", _XMP_UUID: "XMP", _GEOTIFF_UUID: "GeoJP2", _GML_LABEL: "GMLJP2"}
FATES = Fates(
    "jp2",
    "box",
    changed=[
        *("jP  ", "ftyp", "jp2h", "ihdr", "bpcc", "colr", "pclr", "cmap", "cdef", "res ", "jp2c"),
        *_NAMES.values(),
    ],
    stale=["rreq", "free"],
)

_ABILITIES = {
    "j2k": _CODESTREAM,
    "jp2": _CODESTREAM._replace(
        colors=(CMYK,),
        holds=Holds.RESOLUTION | Holds.ICC_PROFILE | Holds.EXIF | Holds.XMP | ON_A_MAP,
    ),
}


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    is_bare = data.startswith(_CODESTREAM_START)
    end = _walk(data)[0] if is_bare else iso_boxes.end_of_file(data)
    data, rest = data[:end], data[end:]
    view = memoryview(data)
    top = [(b"jp2c", view)] if is_bare else list(iso_boxes.boxes(view))
    boxes = dict(reversed(top))  # of several of one kind, the first counts
    boxes |= reversed(list(iso_boxes.boxes(boxes.get(b"jp2h", view[:0]))))
    if b"jp2c" not in boxes:
        raise ValueError("it has no codestream")
    right, bottom, left, upper, channels, depth = _SIZE_SEGMENT.unpack_from(boxes[b"jp2c"])
    if b"pclr" in boxes:  # OpenJPEG applies the palette
        channels, depth = boxes[b"pclr"][2:4]
    signed, bits = depth >= 0x80, (depth & 0x7F) + 1
    dtype = np.dtype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    color, profile = _color(bytes(boxes.get(b"colr", b"")))

    def decode() -> Array:
        # Some versions of imagecodecs convert Lab, unless they are shown only the codestream.
        coded = bytes(boxes[b"jp2c"]) if color == _LAB else data
        pixels: Array = imagecodecs.jpeg2k_decode(coded, planar=False)
        return scale_to_uint8(pixels, (1 << bits) - 1) if bits < 8 and not signed else pixels

    spec = picture_spec(1, bottom - upper, right - left, channels, dtype)
    used = None if signed else partial_bits(bits)
    spec = spec._replace(color=color, bits=used, icc_profile=profile)
    attached = {bytes(box[:16]): bytes(box[16:]) for kind, box in top if kind == b"uuid"}
    metadata = Metadata(attached.get(_EXIF_UUID), attached.get(_XMP_UUID))
    names = [_name_of(*box) for box in top]
    names += [kind.decode("latin1") for kind in boxes if kind not in dict(top)]
    spec = FATES.account(spec, dict.fromkeys(names), options)
    if not all(map(_OF_AN_ENCODER.match, _walk(bytes(boxes[b"jp2c"]))[1])):
        spec = spec.leaving_out("its comments")
    if names.count("jp2c") > 1:
        spec = spec.leaving_out(OTHER_PICTURES)
    picture = Header(spec, decode, rest=lambda: rest)
    picture = tagged(picture, metadata, options, _resolution(boxes.get(b"res ")))
    if "GeoJP2" in names or "GMLJP2" in names:
        return picture._replace(spec=_on_map(picture.spec, dict(zip(names, top, strict=False))))
    return picture


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    is_lossless = options.quality in (None, _LOSSLESS)
    data = imagecodecs.jpeg2k_encode(
        np.ascontiguousarray(frames[0]),
        None if is_lossless else 20 + (options.quality or 0) // 3,  # the PSNR to reach, in dB
        codecformat=options.format,
        colorspace=spec.color or ("GRAY" if frames.shape[-1] < 3 else "SRGB"),
        planar=False,
        bitspersample=spec.bits,
        reversible=is_lossless,
    )
    if options.format == "jp2" and spec.coordinates and not spec.coordinates.tag("geo_keys"):
        # Of all coordinates, it holds only those of a map.
        measured = ArraySpec(spec.shape, spec.dtype, coordinates=spec.coordinates)
        note_losses(measured, "JP2", Holds.RESOLUTION, note)
    return [_with_tags(data, spec) if options.format == "jp2" else data]


def _walk(data: bytes) -> tuple[int, list[bytes]]:
    """Step over a codestream's segments and then its tiles. Return its end, and its comments."""
    position, comments = len(_CODESTREAM_START), []
    while position < len(data) and not data.startswith(_CODESTREAM_END, position):
        if not data.startswith(_TILE_START, position):
            start = position
            position += 2 + int.from_bytes(data[position + 2 : position + 4])
            if data.startswith(_COMMENT, start):
                comments.append(data[start + 6 : position])
        elif size := int.from_bytes(data[position + 6 : position + 10]):
            position += size
        else:  # the last tile need not give its size
            position += len(data[position:].partition(_CODESTREAM_END)[0])
    return position + len(_CODESTREAM_END), comments


def _name_of(kind: bytes, box: memoryview) -> str:
    key = b""
    if kind == b"uuid":
        key = bytes(box[:16])
    elif kind == b"asoc":
        key = bytes(dict(iso_boxes.boxes(box)).get(b"lbl ", b"")).rstrip(b"\0")
    return _NAMES.get(key, kind.decode("latin1"))


def _on_map(spec: ArraySpec, boxes: dict[str, tuple[bytes, memoryview]]) -> ArraySpec:
    """Read a GeoJP2 box, which holds a GeoTIFF of one pixel, or else a GMLJP2 box."""
    from tensortool.formats.tiff import geo

    if "GeoJP2" in boxes:
        plane = geo.read_embedded(bytes(boxes["GeoJP2"][1][len(_GEOTIFF_UUID) :]))
    else:
        plane = geo.read_gml(bytes(boxes["GMLJP2"][1]))
    return geo.placed(plane, spec) if plane else spec.leaving_out("its place on a map")


def _box(kind: bytes, content: bytes | memoryview) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content


def _color(colr: bytes) -> tuple[str | None, bytes | None]:
    """Return the colour model and the ICC profile."""
    if colr[:1] in (b"", _NAMED_SPACE[:1]):
        return _SPACES.get(int.from_bytes(colr[3:7])), None
    profile = colr[3:]
    return CMYK if profile[16:20] == b"CMYK" else None, profile


def _resolution(box: memoryview | None) -> tuple[float, float] | None:
    kinds = dict(iso_boxes.boxes(box)) if box else {}
    content = kinds.get(b"resd") or kinds.get(b"resc")  # for display, or as captured
    if content is None or len(content) != _RESOLUTION.size:
        return None
    y, y_per, x, x_per, y_power, x_power = _RESOLUTION.unpack(content)
    return per_inch(x_per and x / x_per * 10**x_power, y_per and y / y_per * 10**y_power)


def _resolution_box(dots_per_inch: tuple[float, float]) -> bytes:
    # An inch is 254e-4 metres.
    x, y = (whole_dots(dots, 0xFFFF) for dots in dots_per_inch)
    return _box(b"resc", _RESOLUTION.pack(y, 254, x, 254, 4, 4))


def _with_tags(data: bytes | bytearray, spec: ArraySpec) -> bytes:
    boxes: dict[bytes, bytes | memoryview] = dict(iso_boxes.boxes(memoryview(data)))
    header: dict[bytes, bytes | memoryview] = dict(iso_boxes.boxes(memoryview(boxes[b"jp2h"])))
    if spec.icc_profile:
        header[b"colr"] = _PROFILE + spec.icc_profile
    located = None
    if spec.coordinates and spec.coordinates.tag("geo_keys"):
        from tensortool.formats.tiff import geo

        if (rows := spec.rulers[-3]) and (columns := spec.rulers[-2]):
            located = geo.embedded(spec.coordinates, rows, columns)
        spec = spec._replace(coordinates=geo.in_print(spec.coordinates))
    if resolution := resolution_of(spec):
        header[b"res "] = _resolution_box(resolution)
    boxes[b"jp2h"] = b"".join(_box(kind, content) for kind, content in header.items())
    block, xmp, _ = spec.metadata or Metadata()
    tags = {_EXIF_UUID: block, _XMP_UUID: xmp, _GEOTIFF_UUID: located}
    attached = [(b"uuid", uuid + tag) for uuid, tag in tags.items() if tag]
    # The codestream comes last, so that a whole file ends with its end.
    *start, codestream = boxes.items()
    return b"".join(_box(kind, content) for kind, content in [*start, *attached, codestream])


FORMATS: dict[str, Format] = {
    name: PictureFormat(name, abilities, header, encode, _CODESTREAM_END)
    for name, abilities in _ABILITIES.items()
}
