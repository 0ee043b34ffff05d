"""Telling labels from pictures and measurements by their values, where a file does not say.

Labels jump from one region to the next. What was photographed, measured or antialiased gets there
through other values. So of the changes along rows, we count those that pass through: a single
pixel, unlike both its neighbours, which also differ from each other.
"""

from collections.abc import Iterable
from enum import Enum

import numpy as np

from tensortool.core.axes import MOST_CHANNELS
from tensortool.core.nodata import is_missing
from tensortool.core.spec import Array, ArraySpec, nodata_of
from tensortool.steps.color import entries

# The changes that are taken from a block, that can show tones, and that are enough for anything.
_PER_BLOCK, _FIRST_LOOK, _LAST_LOOK = 1 << 11, 1 << 10, 1 << 16
# Shares of the changes. In real masks at most 0.13 pass through, and in nearly all else over 0.25.
# In a mask, even a noisy one, over a quarter begin a flat run. In dithering and noise fewer do.
_PASSING, _FLAT = 0.2, 0.27
# Among values in no order, a third of the pixels that pass through lie between their neighbours.
_BY_CHANCE, _IN_ORDER = (0.27, 0.4), 0.45
_FEW_VALUES = 32
# In a gradient, over this share of the changes are by no more than so many levels.
_CREEPING, _CREEP = 0.6, 2
# Rows that are each of one value are stripes, or with more than this many values perhaps a ramp.
_MOST_STRIPES = 8
# A mask's alpha may be clear, opaque, and one value between.
_MOST_ALPHAS = 3
# Ink and paper in 8 bits.
_INK, _PAPER = 64, 224
# Where there is text, over this share of the changes are to one of those.
_TEXT = 0.75
# A stroke takes little of a page's length. The usual gap is a few strokes wide, and much less than
# the mean one, since letters bunch into words and lines. A mask's lines do not.
_WIDEST_STROKE, _WIDEST_GAP, _BUNCHING = 1 / 50, 8, 2
# Of the pixels in which ink is counted. A prime, so that it meets every column.
_INK_STEP = 61
_TURNED_PIXELS = 4 << 20
_PRIME = 0x100000001B3


class Texture(Enum):
    """What the changes along an array's rows look like."""

    BLANK = "no change at all"
    REGIONS = "flat regions that meet abruptly"
    PRINT = "thin black strokes on white"
    SPECKLED = "small regions, in no order"
    FEW_VALUES = "fine detail in few values"
    TONES = "continuous tones"


def texture_of(blocks: Iterable[Array], spec: ArraySpec) -> Texture:
    """Judge an array by its first blocks. An empty start, as many volumes have, is passed over."""
    survey, next_look = _Survey(spec), _FIRST_LOOK
    for block in blocks:
        if spec.dtype.kind == "f" and _has_fractions(block):
            return Texture.TONES
        survey.add(block)
        if survey.sampled >= next_look:
            if (texture := survey.texture()) is Texture.TONES or next_look >= _LAST_LOOK:
                return texture
            next_look *= 4
    return survey.texture()


class _Survey:
    """Gathers a sample of the changes, each as the pixel before it and the two pixels after it.

    Pixels are held with their channels first, since NumPy is slow along a short last axis.
    """

    def __init__(self, spec: ArraySpec, may_turn: bool = True) -> None:
        self.sampled = 0
        # The first rows of what may be a page, in grey, to look along its columns too.
        self._rows: list[Array] = []
        self._room = _TURNED_PIXELS if may_turn and spec.dtype == np.uint8 else 0
        self._spec, self._nodata = spec, nodata_of(spec)
        is_short = spec.shape[-1] <= MOST_CHANNELS
        self._has_channels = len(spec.shape) > 2 and (is_short or (spec.names or ())[-1:] == ("C",))
        self._triples: list[Array] = []
        # For each triple, how far its middle pixel repeats.
        self._runs: list[Array] = []
        self._stripes: set[float] = set()
        self._pixels = self._changes = self._inked = 0

    def add(self, block: Array) -> None:
        channels = block.shape[-1] if self._has_channels else 1
        width = block.shape[-1 - self._has_channels]
        values = block.reshape(-1)
        pixels = values.reshape(-1, channels)
        changes = np.flatnonzero(values[: -2 * channels] != values[channels:-channels])
        at = changes[:: len(changes) // _PER_BLOCK + 1] // channels
        at = at[at % width < width - 2]
        triples = np.moveaxis(pixels.take(at + np.arange(3)[:, None], axis=0), -1, 0).copy()
        is_valid = ~is_missing(triples, self._nodata).any(axis=(0, 1))
        if len(at := at[is_valid]):
            self._triples.append(triples.compress(is_valid, axis=-1))
            ends = changes.take(changes.searchsorted((at + 1) * channels), mode="clip")
            self._runs.append(ends // channels - at)
            self.sampled += len(at)
        elif not self.sampled and len(self._stripes) <= _FEW_VALUES:
            self._stripes.update(_keys(pixels[::width].T).tolist())
        self._pixels += len(pixels)
        self._changes += len(changes) // min(channels, 3)
        reds = self._shown(pixels[::_INK_STEP].T)[0]
        self._inked += _INK_STEP * int(np.count_nonzero(reds < _INK))
        is_alike = block.ndim > 1 and all(rows.shape[1] == width for rows in self._rows[:1])
        if self._room > 0 and self.sampled and is_alike and 3 * self._inked <= self._pixels:
            self._rows.append(self._shown(pixels.T[:1])[0].reshape(-1, width).copy())
            self._room -= len(pixels)

    def texture(self) -> Texture:
        if not self.sampled:
            if len(self._stripes) <= _MOST_STRIPES:
                return Texture.BLANK
            return Texture.TONES if len(self._stripes) > _FEW_VALUES else Texture.FEW_VALUES
        pixels = self._shown(np.concatenate(self._triples, axis=-1))
        if _has_soft_alpha(pixels):
            return Texture.TONES
        before, middle, after = _keys(pixels)
        passes, is_flat = (middle != after) & (before != after), np.mean(middle == after) > _FLAT
        _, value, counts = np.unique(middle, return_inverse=True, return_counts=True)
        passed = np.bincount(value, passes)
        # Each label has a region, while the tints of an antialiased edge are only passed through.
        has_tints = 2 * np.count_nonzero(2 * passed > counts) > len(counts)
        has_many = len(counts) > _FEW_VALUES
        # By brightness, since the edges of a screen's letters are tinted.
        rises = np.sign(np.diff(pixels.sum(axis=0, dtype=np.float64), axis=0))
        between = np.count_nonzero(passes & (rises[0] == rises[1])) / max(passed.sum(), 1)
        if has_many and (_is_gradient(pixels) or (has_tints and between > _BY_CHANCE[1])):
            return Texture.TONES
        # The commonest value to pass through is left out, since it may be a mask's border.
        if passed.sum() - passed.max() < _PASSING * self.sampled:
            if self._is_print(pixels):
                return Texture.PRINT
            return Texture.REGIONS if is_flat or len(pixels) < 3 else Texture.FEW_VALUES
        if is_flat and not has_tints and _BY_CHANCE[0] < between < _BY_CHANCE[1]:
            return Texture.SPECKLED
        # A picture of 4 bits has few greys, but they are in order and reach from black to white.
        is_grey = pixels.dtype == np.uint8 and np.ptp(pixels) > _PAPER and between > _IN_ORDER
        return Texture.TONES if has_many or is_grey else Texture.FEW_VALUES

    def _shown(self, pixels: Array) -> Array:
        """Return the colours of pixels that are a palette's indices."""
        if self._spec.palette is None or len(pixels) > 1:
            return pixels
        return np.asarray(entries(self._spec.palette).T.take(pixels[0], axis=1, mode="clip"))

    def _is_print(self, pixels: Array) -> bool:
        """Tell whether most are black and white, and bunch as letters do."""
        colors = pixels[: 3 if len(pixels) > 2 else 1, 1]
        is_ink, is_paper = (colors < _INK).all(axis=0), (colors > _PAPER).all(axis=0)
        # The rest may be the frames and bars of a screenshot.
        is_text = is_ink.any() and is_paper.any() and np.mean(is_ink | is_paper) > _TEXT
        if pixels.dtype != np.uint8 or not is_text or 3 * self._inked > self._pixels:
            return False
        runs = np.concatenate(self._runs)
        return self._is_bunched(runs[is_ink], runs[is_paper]) or self._is_print_on_its_side()

    def _is_print_on_its_side(self) -> bool:
        if not self._rows:
            return False
        turned = np.concatenate(self._rows).T.copy()
        survey = _Survey(ArraySpec(turned.shape, turned.dtype), may_turn=False)
        survey.add(turned)
        return survey.texture() is Texture.PRINT

    def _is_bunched(self, strokes: Array, gaps: Array) -> bool:
        stroke, gap = np.median(strokes), np.median(gaps)
        length = max(self._spec.shape[-2 - self._has_channels :])
        period = 2 * self._pixels / max(self._changes, 1)
        is_bunched = gap <= _WIDEST_GAP * stroke and _BUNCHING * (stroke + gap) < period
        return bool(stroke < _WIDEST_STROKE * length and is_bunched)


def _has_soft_alpha(pixels: Array) -> bool:
    if pixels.dtype != np.uint8 or len(pixels) not in (2, 4):
        return False
    counts = np.bincount(pixels[-1].ravel(), minlength=256)
    return bool(counts[255] and np.count_nonzero(counts) > _MOST_ALPHAS)


def _is_gradient(pixels: Array) -> bool:
    """Tell whether colours creep, as in a clear sky. A mask's are chosen to be told apart."""
    if pixels.dtype != np.uint8 or len(pixels) < 3:
        return False
    jumps = np.abs(pixels[:3, 1].astype(np.int16) - pixels[:3, 0])
    # A mask may also count its instances in one channel, and their classes in another.
    return bool(jumps.any(axis=1).all() and np.mean(jumps.max(axis=0) <= _CREEP) > _CREEPING)


def _has_fractions(values: Array) -> bool:
    return bool((np.floor(values) < values).any())


def _keys(pixels: Array) -> Array:
    """Return a number for each pixel: its value or, of several channels, a hash of them."""
    keys: Array = pixels[0]
    for channel in pixels[1:]:
        keys = keys.astype(np.int64) * _PRIME + channel.astype(np.int64)
    return keys
