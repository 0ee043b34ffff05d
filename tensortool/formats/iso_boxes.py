"""The nested boxes of which AVIF, HEIC and JP2 files are made (ISO/IEC 14496-12 and 23008-12)."""

import re
import struct
from collections.abc import Iterator

from tensortool.core.spec import ArraySpec
from tensortool.formats.format import ReadOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.picture import ASPECT, GAIN_MAP, LIGHT_LEVELS, MOTION

_START = struct.Struct(">I4s")  # the size, and the kind
_TO_THE_END, _LONG = 0, 1  # in place of a size
_EMPTY = memoryview(b"")

# The boxes of an AVIF or HEIC file, and the properties of its primary picture.
FATES = Fates(
    "heif",
    "box",
    changed=("ftyp", "meta", "moov", "mdat", "ispe", "pixi", "colr", "clap", "irot", "imir"),
    stale=("free", "skip", "av1C", "hvcC", "a1op", "a1lx", "lsel"),
    titles={"clli": LIGHT_LEVELS, "mdcv": LIGHT_LEVELS, "pasp": ASPECT, "mpvd": MOTION},
)


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the kind and the content of each box."""
    while len(data) >= _START.size:
        kind, start, size = _extent(data)
        yield kind, data[start:size]
        data = data[size:]


def end_of_file(data: bytes) -> int:
    """Return where the boxes end, or where those of another file begin."""
    view, position = memoryview(data), 0
    while position + _START.size <= len(data):
        kind, _, size = _extent(view[position:])
        is_first = kind == b"jP  " or (kind == b"ftyp" and data[4:8] != b"jP  ")
        if position and (is_first or not kind.decode("latin1").isprintable()):
            break
        if position + size > len(data) and kind not in (b"mdat", b"jp2c"):
            break
        if int.from_bytes(data[position : position + 4]) == _TO_THE_END:
            following = data.find(data[:12], position)
            return following if following > 0 else len(data)
        position += size
    return position


def unturned(data: bytes) -> bytes:
    """Return a HEIC file with a rotation of 0 in place of every rotation and mirroring."""
    meta = bytes(_meta(data))
    return data.replace(meta, re.sub(rb"(?s)(?<=\0\0\0\x09)(irot|imir).", b"irot\0", meta), 1)


def account(spec: ArraySpec, data: bytes, options: ReadOptions) -> ArraySpec:
    """Record what an AVIF or HEIC file holds besides its primary picture."""
    found = dict(boxes(memoryview(data))) | Items(data).primary_properties()
    if (aspect := found.get(b"pasp")) and aspect[:4] == aspect[4:]:
        del found[b"pasp"]
    if b"tmap" in data[8 : int.from_bytes(data[:4])]:  # among its brands
        spec = spec.leaving_out(GAIN_MAP)
    return FATES.account(spec, {kind.decode("latin1"): None for kind in found}, options)


class Items:
    """The pictures and other items of an AVIF or HEIC file, as its `meta` box lists them."""

    def __init__(self, data: bytes) -> None:
        self._meta = dict(boxes(_meta(data)[4:]))
        self._primary = int.from_bytes(self._meta.get(b"pitm", _EMPTY)[4:])

    def primary_properties(self) -> dict[bytes, memoryview]:
        parts = dict(boxes(self._meta.get(b"iprp", _EMPTY)))
        if b"ipma" not in parts:
            return {}
        properties, links = list(boxes(parts[b"ipco"])), parts[b"ipma"]
        id_size, link_size = 4 if links[0] else 2, 1 + (links[3] & 1)
        position = 8
        while position < len(links):
            start = position + id_size + 1
            item = int.from_bytes(links[position : start - 1])
            position = start + links[start - 1] * link_size
            if item == self._primary:
                mask = (1 << 8 * link_size - 1) - 1  # the top bit marks a property as essential
                numbers = [n & mask for n in _integers(links[start:position], link_size)]
                return dict(properties[number - 1] for number in numbers if number)
        return {}

    def count_other_pictures(self) -> int:
        """Count those that are not the primary one, a thumbnail or a tile. Alpha is one."""
        info, links = (self._meta.get(kind, memoryview(bytes(4))) for kind in (b"iinf", b"iref"))
        pictures = set()
        for _, entry in boxes(info[8 if info[0] else 6 :]):
            id_end = 8 if entry[0] > 2 else 6
            if bytes(entry[id_end + 2 : id_end + 6]) not in (b"Exif", b"mime"):
                pictures.add(int.from_bytes(entry[4:id_end]))
        id_size = 4 if links[0] else 2
        for kind, link in boxes(links[4:]):
            if kind == b"thmb":
                pictures.discard(int.from_bytes(link[:id_size]))
            elif kind == b"dimg":
                pictures -= set(_integers(link[id_size + 2 :], id_size))
        return len(pictures - {self._primary})


def _meta(data: bytes) -> memoryview:
    return next((box for kind, box in boxes(memoryview(data)) if kind == b"meta"), _EMPTY)


def _integers(data: memoryview, size: int) -> list[int]:
    return [int.from_bytes(data[at : at + size]) for at in range(0, len(data), size)]


def _extent(data: memoryview) -> tuple[bytes, int, int]:
    """Return the first box's kind, and where its content starts and ends."""
    size, kind = _START.unpack_from(data)
    start = 16 if size == _LONG else _START.size
    size = int.from_bytes(data[8:16]) if size == _LONG else size or len(data)
    return kind, start, max(size, start)
