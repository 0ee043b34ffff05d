"""Fit an array to what an image format holds, refusing or noting whatever would be lost."""

import math

import numpy as np

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.images import palette
from tensortool.formats.images.arranging import arrange, names_plane
from tensortool.formats.images.picture import UINT8, UINT16, Abilities
from tensortool.formats.io.output import Output
from tensortool.formats.metadata import PREMULTIPLIED, Metadata
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import Format
from tensortool.formats.source import library_errors
from tensortool.ops import shading
from tensortool.ops.pointwise import unpremultiply

_DEFAULT_DURATION = 100.0


def write_image(
    format: Format,
    output: Output,
    array: Array,
    metadata: Metadata,
    options: WriteOptions,
    note: Note,
) -> None:
    codec = format.load()
    options = options._replace(format=format.name)
    fitting = _Fitting(codec.ABILITIES[format.name], array, metadata, options, note)
    with library_errors(f"cannot encode shape {array.shape} as {format.name.upper()}"):
        fitting.fit()
        encoded = codec.encode(fitting.pixels, fitting.metadata, options, note)
    output.write_whole(encoded)


class _Fitting:
    """Pixels and their metadata, changed step by step until the format can hold them."""

    def __init__(
        self,
        abilities: Abilities,
        array: Array,
        metadata: Metadata,
        options: WriteOptions,
        note: Note,
    ) -> None:
        self.pixels = arrange(array, metadata, note)
        self.metadata = metadata
        self._shape = array.shape
        self._can = abilities
        self._options = options
        self._note = note
        self._name = str(options.format).upper()

    def fit(self) -> None:
        self._fit_frames()
        self._fit_timing()
        self._check_size()
        self._shade()
        self._fit_palette()
        self._fit_color()
        self._fit_dtype()
        self._fit_bits()
        self._fit_channels()
        if self.metadata.icc_profile and not self._can.icc_profile:
            self._drop_profile()
        self._options.note_idle_settings(self._name, self._can.settings, self._note)

    def _fit_frames(self) -> None:
        count = math.prod(self.pixels.shape[:-3])
        if count > 1 and self._can.frames is None:
            raise FormatError(
                f"{self._name} holds one picture, but shape {self._shape} makes {count}",
                hint="write .tif or .npy, pick one with --frame, or name the axes with --layout",
            )
        # A bare stack is more likely a feature map than a film, unless GIF was asked for.
        is_bare = not names_plane(self.metadata) and self._name != "GIF"
        if count > 1 and self._can.frames == "animation" and is_bare:
            raise FormatError(
                f"shape {self._shape} is not one picture of 1 to 4 channels",
                hint="write .tif or .npy, or make it an animation with --layout, such as NHW",
            )
        if self._can.frames != "pages":
            self.pixels = self.pixels.reshape(count, *self.pixels.shape[-3:])

    def _fit_timing(self) -> None:
        count = math.prod(self.pixels.shape[:-3])
        durations = self.metadata.durations
        if count == 1:
            durations = None
        elif self._can.frames != "animation":
            if durations:
                self._note(f"{self._name} cannot hold the timing of frames, so it is dropped")
        elif not durations:
            self._note(f"the frames become an animation, at {_DEFAULT_DURATION:g} ms each")
            durations = (_DEFAULT_DURATION,) * count
        elif len(durations) != count:
            durations = (sum(durations) / count,) * count
        self.metadata = self.metadata._replace(durations=durations)

    def _check_size(self) -> None:
        side = max(self.pixels.shape[-3:-1])
        if side > self._can.max_side:
            raise FormatError(
                f"{self._name} holds at most {self._can.max_side} pixels a side, not {side}",
                hint="write .png or .tif",
            )

    def _shade(self) -> None:
        if self._options.colormap is not None:
            self.pixels = shading.single_channel(self.pixels, -1)
        if self._options.changes_values:
            self.pixels, self.metadata = shading.shade(
                self.pixels, self.metadata, self._options, self._note, np.dtype(self._can.dtypes[0])
            )

    def _fit_palette(self) -> None:
        colors = self.metadata.palette
        if colors is None:
            return
        are_indices = self.pixels.dtype in (UINT8, UINT16) and self.pixels.shape[-1] == 1
        if are_indices and self.pixels.dtype == UINT8 and palette.fits(colors, self._can.palette):
            return
        self.metadata = self.metadata._replace(palette=None)
        cause = f"{self._name} cannot hold {'this' if self._can.palette else 'a'} palette"
        as_stored = self._options.palette == "keep" or self._options.dtype not in (None, "uint8")
        if as_stored or not are_indices or 3 not in self._can.channels:
            self._note(f"{cause}, so it is dropped and the indices are kept")
            self._drop_profile()
        else:
            self._note(f"{cause}, so it is expanded to colour; --palette keep writes the indices")
            size = self.pixels.size * palette.channels(colors)
            check_memory("the expanded result", size, self._options.max_memory)
            self.pixels = palette.expand(self.pixels[..., 0], colors)

    def _fit_color(self) -> None:
        color = self.metadata.color
        if color is None or color in self._can.colors:
            return
        if color != PREMULTIPLIED:
            raise FormatError(
                f"{self._name} cannot hold {color}, and would show its channels as RGB",
                hint="write .tif or .npy",
            )
        self._note(f"{self._name} cannot hold premultiplied colours, so they are divided by alpha")
        opaque = _opaque(self.pixels)
        weighted = self.pixels.astype(np.float64)
        weighted[..., :-1] *= opaque
        self.pixels = unpremultiply(weighted, -1, self.pixels.dtype)
        self.metadata = self.metadata._replace(color=None)

    def _fit_dtype(self) -> None:
        dtype = self.pixels.dtype
        if dtype.kind == "b" and "uint8" in self._can.dtypes:
            self.pixels = self.pixels * np.uint8(255)
        is_deep = dtype == UINT16 and self.metadata.bits in self._can.bits
        if is_deep or self.pixels.dtype.name in self._can.dtypes:
            return
        fixes = f"round with --dtype {self._can.dtypes[0]}, scale with --normalize minmax or LO,HI"
        others = ".png, .tif or .npy" if dtype in (UINT8, UINT16) else ".tif or .npy"
        raise FormatError(
            f"{self._name} cannot hold {dtype}",
            hint=f"{fixes}, or write {others}" if dtype.kind in "biuf" else "write .npy",
        )

    def _fit_bits(self) -> None:
        bits = self.metadata.bits
        if bits is None:
            return
        if self.pixels.dtype == UINT16 and bits in self._can.bits:
            self.pixels = np.minimum(self.pixels, (1 << bits) - 1)  # cubic modes overshoot
            return
        if self.pixels.dtype == UINT16:
            self._note(f"{bits}-bit values are written unchanged in 16 bits, and may look dark")
        self.metadata = self.metadata._replace(bits=None)

    def _fit_channels(self) -> None:
        channels, allowed = self.pixels.shape[-1], self._can.channels
        if self.metadata.color is not None:  # the codec knows how many such a model takes
            return
        if channels in (2, 4) and not any(more in allowed for more in (channels, 4)):
            self._drop_alpha()
        channels = self.pixels.shape[-1]
        if channels in (1, 2) and channels not in allowed and channels + 2 in allowed:
            self.pixels = self.pixels[..., [0, 0, 0, 1][: channels + 2]]
            self._drop_profile()
        elif channels not in allowed:
            raise FormatError(
                f"{self._name} cannot hold {channels} channels",
                hint="write .tif or .npy, or name the axes with --layout",
            )

    def _drop_alpha(self) -> None:
        if (self.pixels[..., -1] != _opaque(self.pixels)).any():
            raise FormatError(
                f"{self._name} cannot hold an alpha channel, and this picture has transparency",
                hint="write .png, .webp or .tif",
            )
        self._note(f"{self._name} cannot hold an alpha channel; it was all opaque, and is dropped")
        self.pixels = self.pixels[..., :-1]

    def _drop_profile(self) -> None:
        if self.metadata.icc_profile:
            self._note(f"{self._name} cannot hold this ICC profile, so it is dropped")
            self.metadata = self.metadata._replace(icc_profile=None)


def _opaque(pixels: Array) -> int:
    return np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
