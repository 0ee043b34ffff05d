"""What every format offers, what it can hold, and the options that it is given."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from tensortool.core.resources import DEFAULT_MAX_MEMORY, Note, ignore
from tensortool.errors import FormatError
from tensortool.system.output import Output
from tensortool.system.streams import Stream

if TYPE_CHECKING:
    from tensortool.core.pipeline import Input, Sink, Step
    from tensortool.core.spec import ArraySpec

PaletteChoice = Literal["keep", "expand"]


class ReadOptions(NamedTuple):
    """What to read of an input, and how."""

    key: str | None = None
    every_member: bool = False  # of a .npz file or a Zarr group, when there is no `key`
    frame: int | None = None
    palette: PaletteChoice | None = None
    copies_values: bool = False  # the operation only copies values; decides when `palette` is None
    ignore_orientation: bool = False
    applies_mask: bool = False  # read a file's mask as no-data
    nodata: float | Literal["none"] | None = None  # instead of the file's own
    lenient: bool = False  # take what can be decoded of a damaged picture, with a note
    keep_metadata: bool = False  # read EXIF, XMP and text, for the output to carry
    in_place: bool = False  # the output replaces this file, so whatever it cannot keep is a loss
    max_memory: int = DEFAULT_MAX_MEMORY
    threads: int | None = None  # the most that a decoder may use
    sidecars: tuple[str, ...] | None = None  # the names of a picture's, or None to look for them


class WriteOptions(NamedTuple):
    """How to finish and store a result."""

    format: str | None = None
    quality: int | None = None  # 1 to 100
    compression: int | None = None  # 0 to 9
    normalize: Literal["minmax"] | tuple[float, float] | None = None
    colormap: str | None = None
    dtype: str | None = None  # whose range `normalize` fills; uint8 if None
    palette: PaletteChoice | None = None
    layout: tuple[str, ...] | None = None  # the order of the result's axes, by name
    plain: bool = False  # leave the comment out of a piped .npy header
    is_index_map: bool = False  # the shape and the values must be read back just as they are
    # Gives the step that lays a heat map of this spec over a photograph.
    overlay: "Callable[[ArraySpec, Note], Step] | None" = None
    threads: int | None = None  # the most that an encoder may use
    max_memory: int = DEFAULT_MAX_MEMORY

    @property
    def draws(self) -> bool:
        """Whether the values are turned into a picture to look at."""
        return self.normalize is not None or self.colormap is not None

    def note_idle_settings(self, format: str, used: Collection[str], note: Note) -> None:
        """Say which of --quality and --compression were given in vain."""
        for setting in ("quality", "compression"):
            if getattr(self, setting) is not None and setting not in used and not self.is_index_map:
                note(f"--{setting} has no effect on {format.upper()}")


# For checking an output: no palette is expanded, and no size is refused.
AS_STORED = ReadOptions(palette="keep", copies_values=True, max_memory=1 << 62)


class Holds(Flag):
    """The things besides its axes that describe an array, and that a format may hold."""

    NOTHING = 0
    RESOLUTION = auto()
    SPACING = auto()
    POSITION = auto()
    ORIENTATION = auto()
    TIME_STEP = auto()
    REFERENCE_SYSTEM = auto()
    NODATA = auto()
    CHANNEL_NAMES = auto()
    BAND_ROLES = auto()
    BAND_SCALES = auto()
    CHANNEL_COLORS = auto()
    DISPLAY_WINDOWS = auto()
    WAVELENGTHS = auto()
    BAND_ITEMS = auto()
    ICC_PROFILE = auto()
    CICP = auto()
    GAMMA = auto()
    CHROMATICITIES = auto()
    EXIF = auto()
    XMP = auto()
    TEXT = auto()


# Each of these two is in the order of its record's fields.
COLOR_TAGS = Holds.CICP | Holds.GAMMA | Holds.CHROMATICITIES
METADATA = Holds.EXIF | Holds.XMP | Holds.TEXT
TAGS = Holds.ICC_PROFILE | COLOR_TAGS | METADATA
# What a format holds if it has GeoTIFF's tags.
ON_A_MAP = Holds.SPACING | Holds.POSITION | Holds.ORIENTATION | Holds.REFERENCE_SYSTEM


class FateTable(Protocol):
    """A `metadata.Fates`."""

    family: str


class Abilities(NamedTuple):
    """What a format can hold."""

    holds: Holds = Holds.NOTHING
    settings: tuple[str, ...] = ()  # which of quality and compression it takes
    index_maps: bool = False  # int64 values of any shape, exactly
    masks: bool = False  # a mask of no-data, beside the values
    arrays: bool = False  # any axes, rather than frames, H, W and C; the rest is for pictures only
    dtypes: tuple[str, ...] = ("uint8",)  # --normalize gives the first
    channels: Sequence[int] = (1, 2, 3, 4)
    colors: tuple[str, ...] = ()  # besides grey and RGB
    palette: Literal["opaque", "one transparent", "any"] | None = None
    quantizes: bool = False  # colours are always stored through a palette
    frames: Literal["pages", "animation"] | None = None
    animates_any_stack: bool = False  # even one whose axes have no names
    bits: Sequence[int] = ()  # the depths between 8 and 16 that it can record
    max_side: int = 2**31 - 1
    check: "Callable[[ArraySpec], None]" = ignore  # refuses what these fields cannot express
    tables: tuple[FateTable, ...] = ()  # whose carried fields it writes back


class Format(Protocol):
    """A way to store arrays. The module of each lists it in `FORMATS`, by its registered name.

    It must give `abilities`, `open` and `create`. The other methods have defaults.
    """

    abilities: Abilities

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> "Iterator[Input]":
        """Give the arrays of an input, with their values unread. A store's stream is empty."""

    def create(
        self, output: Output, spec: "ArraySpec", options: WriteOptions, note: Note
    ) -> "Sink":
        """Return the sink for an array, having refused or noted what the format cannot hold."""

    def open_output(self, path: str | os.PathLike[str]) -> Output:
        """Begin the file or store that `create` fills, and that the caller then commits."""
        return Output(path)

    def whole_spec(self, stream: Stream) -> "ArraySpec":
        """Describe a file that `create` wrote, as cheaply as can be. Raise if it is cut short."""
        input = next(self.open(stream, AS_STORED, ignore))
        input.source.read(tuple(slice(max(n - 1, 0), n) for n in input.source.spec.shape))
        return input.spec

    def rearranges(self, result: "ArraySpec", found: "ArraySpec", options: WriteOptions) -> bool:
        """Tell whether a result, once written, is read back with this other shape or type."""
        return False


def choose_members(keys: Collection[str], key: str | None, every_member: bool) -> list[str]:
    """Return the keys of the arrays to read, or list them all for the user to pick one."""
    if key is None and (len(keys) == 1 or every_member):
        return list(keys)
    if key is not None and key in keys:
        return [key]
    raise FormatError(
        f"it holds {len(keys)} arrays" if key is None else f"it holds no array named {key!r}",
        hint=f"pick one with --key: {', '.join(map(repr, keys))}",
    )
