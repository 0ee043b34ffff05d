"""Saying what an output cannot hold of coordinates, no-data and channels."""

from enum import Flag, auto

from tensortool.core.coordinates import PIXEL, SPACE, Coordinates
from tensortool.core.resources import Note
from tensortool.core.spec import ALPHA, ArraySpec


class Meaning(Flag):
    """The things besides its axes that give an array's values their meaning."""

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


def meaning_of(spec: ArraySpec) -> Meaning:
    channels = spec.channels or ()
    has_odd_last_band = len(channels) in (2, 4) and spec.axis_named("C") == len(spec.shape) - 1
    present = {
        Meaning.NO_DATA_VALUE: spec.nodata is not None,
        Meaning.CHANNEL_NAMES: any(channel.name for channel in channels),
        Meaning.BAND_ROLES: has_odd_last_band and channels[-1].role != ALPHA,
        Meaning.BAND_SCALES: any((c.scale, c.offset, c.unit) != (1, 0, None) for c in channels),
    }
    return _joined(present) | _of_coordinates(spec.coordinates)


def note_losses(spec: ArraySpec, format_name: str, held: Meaning, note: Note) -> None:
    if spec.coordinates is None and spec.nodata is None and spec.channels is None:
        return
    if lost := [_spelled(part) for part in meaning_of(spec) & ~held]:
        listed = " and ".join(filter(None, [", ".join(lost[:-1]), lost[-1]]))
        note(f"{format_name} cannot hold the input's {listed}, so that is dropped")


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


def _joined(present: dict[Meaning, bool]) -> Meaning:
    return Meaning(sum(part.value for part, is_present in present.items() if is_present))


def _spelled(part: Meaning) -> str:
    return str(part.name).lower().replace("_", " ").replace("no data", "no-data")
