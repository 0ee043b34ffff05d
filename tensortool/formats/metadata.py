"""What a file knows besides its values, and the one note of what an output lacks of that."""

from collections.abc import Sequence
from enum import Flag, auto
from typing import TypeVar

from tensortool.core.coordinates import PIXEL, SPACE, Coordinates
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import ALPHA, ArraySpec, ColorTags, Metadata

Tags = TypeVar("Tags", ColorTags, Metadata)


class Meaning(Flag):
    """The things besides its axes that describe an array, and that a format may hold."""

    NOTHING = 0
    RESOLUTION = auto()
    SPACING = auto()
    POSITION = auto()
    ORIENTATION = auto()
    TIME_STEP = auto()
    REFERENCE_SYSTEM = auto()
    NO_DATA_VALUE = auto()
    CHANNEL_NAMES = auto()
    BAND_ROLES = auto()
    BAND_SCALES = auto()
    ICC_PROFILE = auto()
    CICP = auto()
    GAMMA = auto()
    CHROMATICITIES = auto()
    EXIF = auto()
    XMP = auto()
    TEXT = auto()


# Each of these two is in the order of its record's fields.
COLOR_TAGS = Meaning.CICP | Meaning.GAMMA | Meaning.CHROMATICITIES
METADATA = Meaning.EXIF | Meaning.XMP | Meaning.TEXT
TAGS = Meaning.ICC_PROFILE | COLOR_TAGS | METADATA

_SPELLINGS = {
    Meaning.NO_DATA_VALUE: "no-data value",
    Meaning.ICC_PROFILE: "ICC profile",
    Meaning.CICP: "CICP",
    Meaning.EXIF: "EXIF",
    Meaning.XMP: "XMP",
}
# What a picture with no tags is taken to be, so that dropping these loses nothing.
_SRGB = ((1, 13), (1 / 2.2,), (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06))
_TOLERANCE = 0.001


def note_losses(spec: ArraySpec, format_name: str, held: Meaning, note: Note) -> None:
    """Say what the format cannot hold, and what of the input was never read."""
    clauses = []
    if (meaning := _meaning_of(spec)) not in held:
        lost = [_spelled(part) for part in meaning & ~held]
        clauses.append(f"{format_name} cannot hold the input's {_listed(lost)}, so that is dropped")
    if spec.left_out:
        clauses.append(f"left out of the output: {_listed(spec.left_out)}")
        if keepable := [kind for kind in map(_spelled, held & METADATA) if kind in spec.left_out]:
            clauses.append(f"--keep-metadata carries the {_listed(keepable)}")
    if clauses:
        note(Loss("; ".join(clauses)))


def with_tags(spec: ArraySpec, held: Meaning) -> ArraySpec:
    """Drop the profile, colour tags and metadata that are not among `held`."""
    profile, tags, metadata = spec.icc_profile, spec.color_tags, spec.metadata
    if not (profile or tags or metadata):
        return spec
    return spec._replace(
        icc_profile=profile if Meaning.ICC_PROFILE in held else None,
        color_tags=tags and _only(tags, COLOR_TAGS, held),
        metadata=metadata and _only(metadata, METADATA, held),
    )


def metadata_kinds(metadata: Metadata) -> list[str]:
    """Name what is present, as `ArraySpec.left_out` does."""
    return [_spelled(kind) for kind in _of_metadata(metadata)]


def _meaning_of(spec: ArraySpec) -> Meaning:
    meaning = _of_coordinates(spec.coordinates)
    if spec.nodata is not None:
        meaning |= Meaning.NO_DATA_VALUE
    if spec.channels:
        meaning |= _of_channels(spec)
    if spec.icc_profile:
        meaning |= Meaning.ICC_PROFILE
    if spec.color_tags:
        meaning |= _of_color_tags(spec.color_tags)
    if spec.metadata:
        meaning |= _of_metadata(spec.metadata)
    return meaning


def _of_channels(spec: ArraySpec) -> Meaning:
    channels = spec.channels or ()
    has_odd_last_band = len(channels) in (2, 4) and spec.axis_named("C") == len(spec.shape) - 1
    present = {
        Meaning.CHANNEL_NAMES: any(channel.name for channel in channels),
        Meaning.BAND_ROLES: has_odd_last_band and channels[-1].role != ALPHA,
        Meaning.BAND_SCALES: any((c.scale, c.offset, c.unit) != (1, 0, None) for c in channels),
    }
    return _joined(present)


def _of_coordinates(coordinates: Coordinates | None) -> Meaning:
    if coordinates is None:
        return Meaning.NOTHING
    if coordinates.is_resolution:
        return Meaning.RESOLUTION
    space = [r for r in map(coordinates.ruler, SPACE) if r and r.unit != PIXEL]
    # A file that gives no position starts at 0, with its first edge or its first centre.
    is_placed = any(abs(ruler.origin) > abs(ruler.spacing) / 2 for ruler in space)
    is_flipped = any(ruler.spacing < 0 for ruler in space) and not coordinates.tag("geo_keys")
    present = {
        Meaning.SPACING: bool(space),
        Meaning.POSITION: is_placed,
        Meaning.ORIENTATION: coordinates.directions is not None or is_flipped,
        Meaning.TIME_STEP: any(ruler and ruler.name == "t" for ruler in coordinates.rulers),
        Meaning.REFERENCE_SYSTEM: bool(coordinates.system or coordinates.tag("rpc")),
    }
    return _joined(present)


def _of_color_tags(tags: ColorTags) -> Meaning:
    given = tags.cicp, (tags.gamma,) if tags.gamma else None, tags.chromaticities
    is_unusual = {
        kind: any(abs(a - b) > _TOLERANCE for a, b in zip(numbers, usual, strict=True))
        for kind, numbers, usual in zip(COLOR_TAGS, given, _SRGB, strict=True)
        if numbers
    }
    return _joined(is_unusual)


def _of_metadata(metadata: Metadata) -> Meaning:
    return _joined(dict(zip(METADATA, map(bool, metadata), strict=True)))


def _only(record: Tags, kinds: Meaning, held: Meaning) -> Tags | None:
    fields = zip(record._fields, record, kinds, strict=True)
    kept = {field: value for field, value, kind in fields if value and kind in held}
    return type(record)(**kept) if kept else None  # type: ignore[arg-type]


def _joined(present: dict[Meaning, bool]) -> Meaning:
    return Meaning(sum(part.value for part, is_present in present.items() if is_present))


def _spelled(part: Meaning) -> str:
    return _SPELLINGS.get(part) or str(part.name).lower().replace("_", " ")


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
