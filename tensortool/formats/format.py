"""What every format offers, what it can hold, and the options that it is given."""

import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from tensortool.core.resources import DEFAULT_MAX_MEMORY, Note, ignore
from tensortool.errors import FormatError, OptionError, ShapeError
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
    values_only: bool = False  # no output follows, so look only for sidecars that bear on values


class PyramidOptions(NamedTuple):
    """How many levels a pyramid has, and how they are stored. None leaves each to the format."""

    levels: int | None = None
    chunks: tuple[int, ...] | None = None
    shards: tuple[int, ...] | None = None
    ome_version: str | None = None
    # The name and the key of each label image that follows it, or its own name if it is one.
    label_images: tuple[tuple[str, str], ...] = ()
    label_name: str | None = None

    @classmethod
    def of(cls, levels: Any, chunks: Any, shards: Any, ome_version: Any) -> "PyramidOptions":
        from tensortool.core import arguments

        def lengths(given: Any, what: str) -> tuple[int, ...] | None:
            if given is None:
                return None
            checked = arguments.per_axis(given, arguments.integer, what)
            arguments.check_at_least(checked, 1, what)
            return arguments.entries(checked)

        levels = arguments.optional_integer(levels, "the number of levels")
        arguments.check_at_least(levels, 1, "the number of levels")
        if ome_version not in (None, "0.4", "0.5"):
            raise OptionError(f"the version of OME-Zarr is '0.4' or '0.5', not {ome_version!r}")
        if shards is not None and ome_version == "0.4":
            raise OptionError("OME-Zarr 0.4 has no shards", hint="write version 0.5")
        chunks, shards = lengths(chunks, "a chunk's length"), lengths(shards, "a shard's length")
        return cls(levels, chunks, shards, ome_version)

    def lengths(
        self, option: Literal["chunks", "shards"], names: Sequence[Any], space: Sequence[int]
    ) -> tuple[int, ...] | None:
        """Return an option's length on each axis. It may give only those of space, or one."""
        given: tuple[int, ...] | None = getattr(self, option)
        if given is None or len(given) == len(names):
            return given
        if len(given) not in (1, len(space)):
            raise ShapeError(
                f"--{option} has {len(given)} lengths, "
                f"but the output has the axes {','.join(names)}",
                hint="give a length for each of them, for each spatial one, or one for all those",
            )
        of_space = dict(zip(space, itertools.cycle(given)))
        return tuple(of_space.get(axis, 1) for axis in range(len(names)))


class LevelPlan(NamedTuple):
    """How a format stores a pyramid: in these chunks, once these steps have arranged it."""

    steps: "tuple[Step, ...]"
    chunks: tuple[int, ...]
    # Whether a level may have fewer slices than the one before, or only smaller ones.
    halves_slices: bool


class LevelSink(NamedTuple):
    """Where one level goes, and perhaps a picklable way to read it back once it is written."""

    sink: "Sink"
    reopen: "Callable[[], AbstractContextManager[Input]] | None" = None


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
    pyramid: PyramidOptions = PyramidOptions()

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
    """A `metadata.Fates`, which this module may not import."""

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

    def plan_levels(
        self, path: str, spec: "ArraySpec", options: WriteOptions, note: Note
    ) -> LevelPlan:
        """Say how a pyramid of this image is stored. The next three methods go with this one."""
        raise OptionError(
            f"{str(options.format).upper()} cannot hold a pyramid",
            hint="give -o a name that ends in .ome.zarr, .ome.tif or, for a COG, .tif",
        )

    def open_levels(self, path: str | os.PathLike[str], options: WriteOptions) -> Output:
        """Like `open_output`, for an output that may replace an earlier pyramid."""
        return self.open_output(path)

    def create_levels(
        self,
        output: Output,
        spec: "ArraySpec",
        shapes: Sequence[tuple[int, ...]],
        options: WriteOptions,
        note: Note,
    ) -> list[LevelSink]:
        """Begin a level of each shape. All cover the extent of the first, which has this spec."""
        return []

    def count_levels(self, path: str) -> int:
        """Count the levels of an output, or return 0 if any of them is not whole."""
        return 1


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
