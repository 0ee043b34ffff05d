"""What the user asked of reading and of writing."""

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Literal, NamedTuple

from tensortool.core.resources import DEFAULT_MAX_MEMORY, Note

if TYPE_CHECKING:
    from tensortool.core.pipeline import Step
    from tensortool.core.spec import ArraySpec

PaletteChoice = Literal["keep", "expand"]


class ReadOptions(NamedTuple):
    key: str | None = None
    every_member: bool = False  # of a .npz file or a Zarr group, when there is no `key`
    frame: int | None = None
    palette: PaletteChoice | None = None
    copies_values: bool = False  # the operation only copies values; decides when `palette` is None
    ignore_orientation: bool = False
    applies_mask: bool = False  # read a file's mask as no-data, as `masks.py` describes
    nodata: float | Literal["none"] | None = None  # instead of the file's own
    lenient: bool = False  # take what can be decoded of a damaged picture, with a note
    keep_metadata: bool = False  # read EXIF, XMP and text, for the output to carry
    in_place: bool = False  # the output replaces this file, so all that is not read must be listed
    max_memory: int = DEFAULT_MAX_MEMORY
    threads: int | None = None  # the most that a decoder may use


class WriteOptions(NamedTuple):
    format: str | None = None
    quality: int | None = None  # 1 to 100
    compression: int | None = None  # 0 to 9
    normalize: Literal["minmax"] | tuple[float, float] | None = None
    colormap: str | None = None
    dtype: str | None = None  # whose range `normalize` fills; uint8 if None
    palette: PaletteChoice | None = None
    layout: tuple[str, ...] | None = None  # the order of the result's axes, by name
    plain: bool = False
    # Gives the step that lays a heat map of this spec over a photograph.
    overlay: "Callable[[ArraySpec, Note], Step] | None" = None
    threads: int | None = None  # the most that an encoder may use
    max_memory: int = DEFAULT_MAX_MEMORY

    @property
    def shades(self) -> bool:
        return self.normalize is not None or self.colormap is not None

    def note_idle_settings(self, format: str, used: Container[str], note: Note) -> None:
        for setting in ("quality", "compression"):
            if getattr(self, setting) is not None and setting not in used:
                note(f"--{setting} has no effect on {format.upper()}")
