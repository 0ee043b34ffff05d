"""What a file holds besides its values: each item's fate, naming what an output loses, and EXIF."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from tensortool.core.coordinates import PIXEL, SPACE, Coordinates
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ALPHA, ArraySpec, ColorTags, Field, Metadata
from tensortool.formats.format import COLOR_TAGS, METADATA, FateTable, Holds, ReadOptions

Tags = TypeVar("Tags", ColorTags, Metadata)

_SPELLINGS = {
    Holds.NODATA: "no-data value",
    Holds.BAND_SCALES: "band scales or units",
    Holds.CHANNEL_COLORS: "channel colours",
    Holds.ICC_PROFILE: "ICC profile",
    Holds.CICP: "CICP",
    Holds.EXIF: "EXIF",
    Holds.XMP: "XMP",
}
# What a picture with no tags is taken to be, so that dropping these loses nothing.
_SRGB = ((1, 13), (1 / 2.2,), (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06))
_TOLERANCE = 0.001
_LONGEST_NAME, _MOST_NAMED = 60, 20

EXIF_PREFIX = b"Exif\0\0"
# EXIF shares these with TIFF: the tags of text, by PNG's keywords, and the units of resolution.
TEXT_TAGS = {"Make": 271, "Source": 272, "DateTime": 306, "Author": 315, "Copyright": 33432}
UNITS_PER_INCH = {2: 1.0, 3: 2.54}
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_ENTRY_SIZE = 12
_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by TIFF's number for the type
_ASCII, _RATIONAL = 2, 5
_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 0x112, 0x11A, 0x11B, 0x128
_PHOTO_DIRECTORY, _CAPTURE_DATE = 0x8769, 0x9003
_THUMBNAIL_SPANS = ((0x201, 0x202), (0x111, 0x117))  # start and length, as JPEG or as a strip
_STALE = frozenset(
    (
        *(_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT),
        *(0x100, 0x101, 0xA002, 0xA003),  # the size
        *(0x9214, 0xA214),  # where the subject is
        *(0xA20E, 0xA20F, 0xA210),  # pixels for each unit of the sensor
        0x213,  # where chroma samples lie
    )
)


class Fate(Enum):
    """What becomes of a tag, an attribute, a header field, a chunk or a sidecar of an input."""

    CHANGED = auto()  # the reader puts it in the spec, and it changes with the values
    CARRIED = auto()  # technical, and still true: an output of the same family gets it back
    PRIVATE = auto()  # free text: carried only with --keep-metadata, or in place
    STALE = auto()  # derived from the old values, and dropped with no note
    UNKNOWN = auto()  # named in the note


class Along(NamedTuple):
    """An item that has an entry for each position along some axes, as nested tuples.

    With no entries it marks those axes, wherever they move.
    """

    axes: tuple[int, ...]
    entries: tuple[Any, ...]


def field_of(family: str, name: str, title: str, value: Any) -> Field:
    if isinstance(value, Along):
        return Field(family, name, title, value.entries, value.axes)
    return Field(family, name, title, value)


class Fates:
    """A format's table of what becomes of each item. An item that it does not list is unknown.

    A name that ends with * stands for all that start so. A note calls an item "the `noun` 'name'",
    unless `titles` has other words for it. With `keeps_unknown`, an output that replaces its input
    carries the unknown items too; otherwise that job is refused.
    """

    def __init__(
        self,
        family: str,
        noun: str,
        *,
        changed: Iterable[str] = (),
        carried: Iterable[str] = (),
        private: Iterable[str] = (),
        stale: Iterable[str] = (),
        titles: Mapping[str, str] | None = None,
        keeps_unknown: bool = False,
    ) -> None:
        self.family, self._noun, self._keeps_unknown = family, noun, keeps_unknown
        self._titles = titles or {}
        groups = zip(Fate, (changed, carried, private, stale, ()), strict=True)
        self._fates = {name: fate for fate, names in groups for name in names}
        self._prefixes = [(n[:-1], fate) for n, fate in self._fates.items() if n.endswith("*")]

    def fate(self, name: str) -> Fate:
        by_prefix = (fate for prefix, fate in self._prefixes if name.startswith(prefix))
        return self._fates.get(name) or next(by_prefix, Fate.UNKNOWN)

    def title(self, name: str) -> str:
        return self._titles.get(name, f"the {self._noun} {name[:_LONGEST_NAME]!a}")

    def account(self, spec: ArraySpec, found: Mapping[str, Any], options: ReadOptions) -> ArraySpec:
        """Record every item that a file has, given its value by its name.

        Only a value that may be carried is looked at, and that must suit `Field` or be `Along`.
        """
        fields, left_out = [], []
        for name, value in found.items():
            if (fate := self.fate(name)) in (Fate.CHANGED, Fate.STALE):
                continue
            is_hidden = fate is Fate.PRIVATE and not (options.keep_metadata or options.in_place)
            if fate is Fate.UNKNOWN and not (options.in_place and self._keeps_unknown):
                left_out.append(self.title(name))
            else:
                kept = None if is_hidden else value
                fields.append(field_of(self.family, name, self.title(name), kept))
        if fields:
            spec = spec._replace(fields=(*spec.fields, *fields))
        return spec.leaving_out(*left_out)

    def carried(self, spec: ArraySpec) -> dict[str, Any]:
        """Return the items for an output of this family to write, by their names."""
        return {
            field.name: Along(field.axes, field.value) if field.axes else field.value
            for field in spec.fields
            if field.family == self.family and field.value is not None and field.fits(spec.shape)
        }


class Omissions(NamedTuple):
    """What an output lacks of its input, or all the outputs of a job."""

    # Formats, each with a part of a spec that it cannot hold.
    unheld: tuple[tuple[str, str], ...] = ()
    left_out: tuple[str, ...] = ()
    # What --keep-metadata would have carried of that.
    keepable: tuple[str, ...] = ()

    def joined(self, other: "Omissions") -> "Omissions":
        both = (dict.fromkeys((*ours, *theirs)) for ours, theirs in zip(self, other, strict=True))
        return Omissions._make(map(tuple, both))

    def __str__(self) -> str:
        clauses = []
        for name in dict(self.unheld):
            lost = _listed([part for format_name, part in self.unheld if format_name == name])
            clauses.append(f"{name} cannot hold the input's {lost}, so that is dropped")
        if others := [part for part in self.left_out if part not in self.keepable]:
            clauses.append(f"left out of the output: {_listed(others)}")
        if self.keepable:
            clauses.append(f"left out without --keep-metadata: {_listed(self.keepable)}")
        return "; ".join(clauses)


class OmissionNote(Loss):
    """The note of one file's omissions, which a job of many files joins with the others."""

    omissions: Omissions


def note_losses(
    spec: ArraySpec, format_name: str, held: Holds, note: Note, tables: Iterable[FateTable] = ()
) -> None:
    """Say what a format that writes the fields of `tables` cannot hold, and what was never read."""
    needed, left_out = _needs(spec), list(spec.left_out)
    if needed in held and not (left_out or spec.fields):
        return
    unheld = tuple((format_name, _spelled(part)) for part in needed & ~held)
    keepable = [kind for kind in map(_spelled, held & METADATA) if kind in left_out]
    families = [table.family for table in tables]
    for field in spec.fields:
        is_own = field.family in families and field.fits(spec.shape)
        if field.title and not (is_own and field.value is not None):
            left_out.append(field.title)
            keepable += [field.title] * is_own
    if any(omissions := Omissions(unheld, tuple(left_out), tuple(keepable))):
        loss = OmissionNote(omissions)
        loss.omissions = omissions
        note(loss)


def with_tags(spec: ArraySpec, held: Holds) -> ArraySpec:
    """Drop the profile, colour tags and metadata that are not among `held`."""
    profile, tags, metadata = spec.icc_profile, spec.color_tags, spec.metadata
    if not (profile or tags or metadata):
        return spec
    return spec._replace(
        icc_profile=profile if Holds.ICC_PROFILE in held else None,
        color_tags=tags and _only(tags, COLOR_TAGS, held),
        metadata=metadata and _only(metadata, METADATA, held),
    )


def metadata_kinds(metadata: Metadata) -> list[str]:
    """Name what is present, as `ArraySpec.left_out` does."""
    return [_spelled(kind) for kind in _of_metadata(metadata)]


def _needs(spec: ArraySpec) -> Holds:
    """Return what a format must hold to lose nothing of this spec."""
    needed = _of_coordinates(spec.coordinates)
    if spec.nodata is not None:
        needed |= Holds.NODATA
    if spec.channels:
        needed |= _of_channels(spec)
    if spec.icc_profile:
        needed |= Holds.ICC_PROFILE
    if spec.color_tags:
        needed |= _of_color_tags(spec.color_tags)
    if spec.metadata:
        needed |= _of_metadata(spec.metadata)
    return needed


def _of_channels(spec: ArraySpec) -> Holds:
    channels = spec.channels or ()
    has_odd_last_band = len(channels) in (2, 4) and spec.axis_named("C") == len(spec.shape) - 1
    present = {
        Holds.CHANNEL_NAMES: any(channel.name for channel in channels),
        Holds.BAND_ROLES: has_odd_last_band and channels[-1].role != ALPHA,
        Holds.BAND_SCALES: any((c.scale, c.offset, c.unit) != (1, 0, None) for c in channels),
        Holds.CHANNEL_COLORS: any(channel.color for channel in channels),
        Holds.DISPLAY_WINDOWS: any(channel.window for channel in channels),
        Holds.WAVELENGTHS: any(channel.wavelengths for channel in channels),
        Holds.BAND_ITEMS: any(channel.items for channel in channels),
    }
    return _joined(present)


def _of_coordinates(coordinates: Coordinates | None) -> Holds:
    if coordinates is None:
        return Holds.NOTHING
    if coordinates.is_resolution:
        return Holds.RESOLUTION
    space = [r for r in map(coordinates.ruler, SPACE) if r and r.unit != PIXEL]
    # A file that gives no position starts at 0, with its first edge or its first centre.
    is_placed = any(abs(ruler.origin) > abs(ruler.spacing) / 2 for ruler in space)
    is_flipped = any(ruler.spacing < 0 for ruler in space) and not coordinates.tag("geo_keys")
    present = {
        Holds.SPACING: bool(space),
        Holds.POSITION: is_placed,
        Holds.ORIENTATION: coordinates.directions is not None or is_flipped,
        Holds.TIME_STEP: any(ruler and ruler.name == "t" for ruler in coordinates.rulers),
        Holds.REFERENCE_SYSTEM: bool(coordinates.system or coordinates.tag("rpc")),
    }
    return _joined(present)


def _of_color_tags(tags: ColorTags) -> Holds:
    given = tags.cicp, (tags.gamma,) if tags.gamma else None, tags.chromaticities
    is_unusual = {
        kind: any(abs(a - b) > _TOLERANCE for a, b in zip(numbers, usual, strict=True))
        for kind, numbers, usual in zip(COLOR_TAGS, given, _SRGB, strict=True)
        if numbers
    }
    return _joined(is_unusual)


def _of_metadata(metadata: Metadata) -> Holds:
    return _joined(dict(zip(METADATA, map(bool, metadata), strict=True)))


def _only(record: Tags, kinds: Holds, held: Holds) -> Tags | None:
    fields = zip(record._fields, record, kinds, strict=True)
    kept = {field: value for field, value, kind in fields if value and kind in held}
    return type(record)(**kept) if kept else None  # type: ignore[arg-type]


def _joined(present: dict[Holds, bool]) -> Holds:
    return Holds(sum(part.value for part, is_present in present.items() if is_present))


def _spelled(part: Holds) -> str:
    return _SPELLINGS.get(part) or str(part.name).lower().replace("_", " ")


def _listed(parts: Sequence[str]) -> str:
    parts = list(dict.fromkeys(parts))
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED - 1 :] = [f"{len(parts) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def note_dropped(
    spec: ArraySpec,
    kind: str,
    note: Note,
    held: Holds = Holds.NOTHING,
    keeps_color: bool = False,
    tables: Iterable[FateTable] = (),
) -> None:
    """Say what a bare array loses that changes the meaning of its values."""
    note_losses(spec, kind, held, note, tables)
    if spec.palette is not None:
        dropped = f"{kind} cannot hold a palette, so it is dropped and the indices are kept"
        note(Loss(f"{dropped}; --palette expand gives the colours"))
    if spec.color is not None and not keeps_color:
        note(Loss(f"the channels are {spec.color}, which {kind} does not record"))


class Exif:
    """Reads and edits one EXIF block. Like viewers, it takes whatever is damaged as absent.

    It is edited in place. Pillow would rebuild it, and so break the offsets in maker notes.
    """

    def __init__(self, block: bytes) -> None:
        self._data = block.removeprefix(EXIF_PREFIX)
        self._order = _BYTE_ORDERS.get(self._data[:2], "")
        self._start = self._read("I", 4) if self._order else 0
        self._main = self._directory(self._start)

    @property
    def orientation(self) -> int:
        return int(self._number(self._main, _ORIENTATION)) or 1

    @property
    def resolution(self) -> tuple[float, float]:
        """Dots per inch, across and down; 0 where it is not given."""
        scale = UNITS_PER_INCH.get(int(self._number(self._main, _RESOLUTION_UNIT)) or 2, 0)
        x, y = (self._number(self._main, tag) for tag in (_X_RESOLUTION, _Y_RESOLUTION))
        return x * scale, y * scale

    @property
    def is_descriptive(self) -> bool:
        """Whether it holds anything but what goes stale."""
        return not _STALE.issuperset(self._main)

    def as_text(self) -> dict[str, str]:
        """Return who took the picture, when and with what, for a format that holds only text."""
        found = {keyword: self._text(self._main, tag) for keyword, tag in TEXT_TAGS.items()}
        photo = self._directory(int(self._number(self._main, _PHOTO_DIRECTORY)))
        found["DateTime"] = self._text(photo, _CAPTURE_DATE) or found["DateTime"]
        return {key: text.decode(errors="replace") for key, text in found.items() if text}

    def bytes_of(self, tag: int) -> bytes:
        """Return the value of a tag of the first directory, whose type is bytes."""
        return self._bytes(self._main[tag]) if tag in self._main else b""

    def without_stale(self) -> bytes:
        """Return the block without the size, orientation, resolution and thumbnail."""
        data = bytearray(self._data)
        for start in (self._start, int(self._number(self._main, _PHOTO_DIRECTORY))):
            if entries := self._directory(start):
                fresh = (at for tag, at in entries.items() if tag not in _STALE)
                kept = [self._data[at : at + _ENTRY_SIZE] for at in fresh]
                table = struct.pack(self._order + "H", len(kept)) + b"".join(kept)
                # The zeros also cut the link to the next directory, which is the thumbnail's.
                room = len(data[start : self._end_of(start) + 4])
                data[start : start + room] = table.ljust(room, b"\0")
        thumbnail = self._directory(self._read("I", self._end_of(self._start)))
        for span in _THUMBNAIL_SPANS:
            start, length = (int(self._number(thumbnail, tag)) for tag in span)
            if start > self._start and length > 0:
                is_last = start + length >= len(data)
                data[start : start + length] = b"" if is_last else bytes(length)
        return bytes(data)

    def _directory(self, start: int) -> dict[int, int]:
        """Return the position of each tag's entry."""
        if start <= 0:
            return {}
        end = min(self._end_of(start), len(self._data) - _ENTRY_SIZE + 1)
        return {self._read("H", at): at for at in range(start + 2, end, _ENTRY_SIZE)}

    def _end_of(self, directory: int) -> int:
        return directory + 2 + _ENTRY_SIZE * self._read("H", directory)

    def _number(self, entries: dict[int, int], tag: int) -> float:
        if tag not in entries:
            return 0
        kind, value = self._read("H", entries[tag] + 2), entries[tag] + 8
        if kind == _RATIONAL:
            ratio = self._read("I", value)
            denominator = self._read("I", ratio + 4)
            return denominator and self._read("I", ratio) / denominator
        return self._read(_INTEGERS[kind], value) if kind in _INTEGERS else 0

    def _text(self, entries: dict[int, int], tag: int) -> bytes:
        if tag not in entries or self._read("H", entries[tag] + 2) != _ASCII:
            return b""
        return self._bytes(entries[tag]).rstrip(b"\0")

    def _bytes(self, entry: int) -> bytes:
        length, value = self._read("I", entry + 4), entry + 8
        start = value if length <= 4 else self._read("I", value)
        return self._data[start : start + length]

    def _read(self, kind: str, position: int) -> int:
        try:
            return int(struct.unpack_from(self._order + kind, self._data, position)[0])
        except struct.error:
            return 0
