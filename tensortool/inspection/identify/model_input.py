"""Which `prepare` command turns a picture into a model's input."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortool.core.axes import Names
from tensortool.core.boxes import Box, Shape, whole
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.execute import pipelines
from tensortool.inspection.identify import search
from tensortool.inspection.identify.candidates import Candidate, spell_layout, spell_numbers
from tensortool.inspection.identify.search import Ranking
from tensortool.inspection.identify.trial import Error, Pairs, Trial, error_of, tolerance_of
from tensortool.ops.binding import bind
from tensortool.ops.operator import Context
from tensortool.ops.prepare import Prepare, picture_names, resize_of
from tensortool.ops.sizes import Fit, Sides
from tensortool.plan.conventions import convention_named
from tensortool.plan.resize import Filter
from tensortool.steps.model import FLOAT32, centre_box
from tensortool.steps.values import white

# Crops are sought in resizes that are up to this many pixels longer on the tighter side.
MOST_CROPPED = 400
_LIKELIEST_CROPS = 10
# Crops are ranked on a grid of this many pixels a side.
_GRID_SIDE = 32
# The strides and patch sizes of models, the likeliest first.
_USUAL_MULTIPLES = (32, 28, 14, 16, 64, 8)

# A mean and a deviation are fitted to this many pixels, and written with up to this many digits.
_MOST_SAMPLES = 4096
_MOST_DIGITS = 9
_EPSILON = float(np.finfo(np.float32).eps)

# In fewer pixels a side, a scale and an offset could be made to fit by chance.
LEAST_SIDE = 8
# One filter of each kind, with which to choose among the framings.
_BASIC_FILTERS = [
    Candidate(convention_named("torch"), Filter("linear", antialias=True)),
    Candidate(convention_named("torch"), Filter("linear")),
    Candidate(convention_named("torch"), Filter("linear", align_corners=True)),
    Candidate(convention_named("torch"), Filter("nearest")),
    Candidate(convention_named("torch"), Filter("nearest-exact")),
    Candidate(convention_named("tensorflow-1"), Filter("linear")),
]
# This many of the closest filters are also tried on the picture as floats.
_MOST_IN_FLOAT = 40
_HWC = ("H", "W", "C")


class Framing(NamedTuple):
    """A resize to `size`, and then a crop or a padding to `frame` if that differs."""

    size: Shape
    frame: Shape
    rounds_down: bool = False
    is_top_left: bool = False

    @property
    def crops(self) -> bool:
        return any(size > frame for size, frame in zip(self.size, self.frame, strict=True))

    @property
    def pads(self) -> bool:
        return self.size != self.frame and not self.crops

    @property
    def kept(self) -> Box:
        """The part of the resized picture that is in the frame."""
        sides = map(min, self.size, self.frame)
        return centre_box(self.size, dict(enumerate(sides)), self.rounds_down)

    @property
    def filled(self) -> Box:
        """The part of the frame that the picture fills."""
        if self.is_top_left:
            return whole(self.size)
        return centre_box(self.frame, dict(enumerate(map(min, self.size, self.frame))), True)

    @property
    def multiple(self) -> int | None:
        """What the sides seem to be padded to a multiple of. A square is taken as a fixed size."""
        if not self.pads or len(set(self.frame)) == 1:
            return None
        padded = {unit: tuple(n + -n % unit for n in self.size) for unit in _USUAL_MULTIPLES}
        return next((unit for unit, frame in padded.items() if frame == self.frame), None)

    def size_options(self, shape: Shape) -> list[str]:
        """Prefer the options that also suit pictures of another shape."""
        short, long, ways = min(self.size), max(self.size), {}
        if self.pads and len(set(self.frame)) > 1 and not self.multiple:
            ways["--fit", spell_numbers(self.frame)] = Fit(self.frame).fit(shape)
        if self.pads:
            ways["--long-side", str(long)] = Sides(None, long).fit(shape)
        if self.size != self.frame:
            ways["--short-side", str(short)] = Sides(short, None).fit(shape)
        for unit in _USUAL_MULTIPLES:
            ways["--multiple-of", str(unit)] = tuple(round(n / unit) * unit for n in shape)
        fitting = (words for words, size in ways.items() if size == self.size)
        return list(next(fitting, ("--size", spell_numbers(self.size))))

    def frame_options(self) -> list[str]:
        if self.size == self.frame:
            return []
        words = ["--crop" if self.crops else "--pad", spell_numbers(dict.fromkeys(self.frame))]
        if self.multiple:
            words = ["--pad-to-multiple", str(self.multiple)]
        words += ["--pad-at", "top-left"] * self.is_top_left
        return words + ["--crop-rounding", "down"] * self.rounds_down


def guess_framings(picture: Array, target: Array) -> list[Framing]:
    """Return the likeliest crops and paddings, the simplest first. Both arrays are H,W,C."""
    shape, frame = picture.shape[:2], target.shape[:2]
    crops = list(dict.fromkeys(_crops(shape, frame)))
    likeliest = np.sort(np.argsort(-_correlations(picture, target, crops))[:_LIKELIEST_CROPS])
    return [Framing(frame, frame), *_paddings(shape, target), *(crops[at] for at in likeliest)]


def _paddings(shape: Shape, target: Array) -> Iterator[Framing]:
    """Yield the paddings that fit the target's plain border, and the picture's proportions."""
    frame = target.shape[:2]
    is_picture = (target != target[-1, -1]).any(axis=-1)
    if not is_picture.any():
        return
    centred, cornered = [], []
    for axis, length in enumerate(frame):
        before, last = np.flatnonzero(is_picture.any(axis=1 - axis))[[0, -1]].tolist()
        centred.append(length - min(2 * before + 1, 2 * (length - 1 - last)))
        cornered.append(last + 1)
    for least, is_top_left in (centred, False), (cornered, True):
        # A picture's own edge may look like the border, so it can be larger than it seems.
        scales = min(np.divide(frame, shape)), max(np.divide(least, shape))
        roundings = itertools.product(scales, (round, math.floor, math.ceil))
        fitted = [tuple(to_int(n * scale) for n in shape) for scale, to_int in roundings]
        for size in dict.fromkeys([shape, *fitted, tuple(least)]):
            sides = zip(least, size, frame, strict=True)
            if size != frame and all(a <= b <= c for a, b, c in sides):
                yield Framing(size, frame, is_top_left=is_top_left)


def _crops(shape: Shape, frame: Shape) -> Iterator[Framing]:
    """Yield the crops of the picture itself, of resizes in proportion, and of square ones."""
    least = math.floor(min(shape) * max(np.divide(frame, shape)))
    sizes = [shape]
    for side in range(least, least + min(MOST_CROPPED, 2 * least)):
        # Libraries round the longer side down, to the nearest or up.
        sizes.append(tuple(side * n // min(shape) for n in shape))
        sizes.append(tuple(-(-side * n // min(shape)) for n in shape))
    sizes += [(side, side) for side in range(max(frame), max(frame) + MOST_CROPPED)]
    for size in sizes:
        spare = size[0] - frame[0], size[1] - frame[1]
        if min(spare) >= 0 and any(spare):
            yield Framing(size, frame)
            if any(round(each / 2) != each // 2 for each in spare):
                yield Framing(size, frame, rounds_down=True)


def _correlations(picture: Array, target: Array, crops: list[Framing]) -> Array:
    """Score each crop by how well its brightness correlates with the target's, on a coarse grid.

    A pixel is taken as the mean of what it covers. That is near enough to any filter, and a
    summed-area table gives it for all crops at once.
    """
    table = np.pad(_brightness(picture), ((1, 0), (1, 0))).cumsum(0).cumsum(1)
    grid = [np.linspace(0, n - 1, min(n, _GRID_SIDE)).astype(np.int64) for n in target.shape[:2]]
    sizes = np.array([crop.size for crop in crops])
    spare = (sizes - target.shape[:2]) / 2
    origins = np.where([[crop.rounds_down] for crop in crops], np.floor(spare), np.rint(spare))
    edges = []
    for axis, length in enumerate(picture.shape[:2]):
        at, size = origins[:, axis, None].astype(np.int64) + grid[axis], sizes[:, axis, None]
        edges.append((at * length // size, -(-(at + 1) * length // size)))
    (top, bottom), (left, right) = np.array(edges[0])[..., None], np.array(edges[1])[:, :, None]
    sums = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
    means = (sums / ((bottom - top) * (right - left))).reshape(len(crops), -1)
    means -= means.mean(axis=1, keepdims=True)
    wanted = _brightness(target[np.ix_(*grid)]).ravel()
    norms = np.sqrt(np.einsum("ij,ij->i", means, means))
    scores: Array = np.einsum("ij,j->i", means, wanted) / np.where(norms, norms, 1)
    return scores


def _brightness(picture: Array) -> Array:
    brightness: Array = np.einsum("hwc->hw", picture, dtype=np.float64)
    return brightness


def fit_lines(levels: Array, values: Array) -> tuple[Array, Array]:
    """Return each row's least-squares slope and intercept. A slope that is not positive is 1."""
    level, value = levels.mean(axis=-1, keepdims=True), values.mean(axis=-1, keepdims=True)
    centred = levels - level
    covariance = (centred * (values - value)).sum(axis=-1, keepdims=True)
    variance = (centred * centred).sum(axis=-1, keepdims=True)
    slope = np.divide(covariance, variance, out=np.ones_like(level), where=covariance > 0)
    return slope, value - slope * level


def mean_and_deviation(levels: Array, values: Array, white: int) -> tuple[float, float]:
    """Return the shortest numbers with which `prepare` turns a channel's levels into `values`."""
    chosen = np.random.default_rng(0).integers(levels.size, size=_MOST_SAMPLES)
    scaled = levels.flat[chosen].astype(np.float32) / np.float32(white)
    wanted = values.flat[chosen].astype(np.float64)
    inliers = np.ones(_MOST_SAMPLES, bool)
    # Pixels that are a level off, as OpenCV's are, would tilt the line.
    for _ in range(4):
        slope, intercept = fit_lines(scaled[inliers].astype(np.float64), wanted[inliers])
        misses = np.abs(slope * scaled + intercept - wanted)
        inliers = misses <= 4 * np.median(misses)
    scaled, wanted = scaled[inliers], wanted[inliers]
    errors = {
        (mean, std): np.abs((scaled - np.float32(mean)) / np.float32(std) - wanted).mean()
        for mean, std in _roundings(float(-intercept[0] / slope[0]), float(1 / slope[0]), white)
    }
    least = min(errors.values(), default=0)
    # Other arithmetic than ours leaves rounding errors, which more digits would only chase.
    enough = least and 1.1 * least + _EPSILON * np.abs(wanted).max()
    return next((pair for pair, error in errors.items() if error <= enough), (0.0, 1.0))


def _roundings(mean: float, std: float, white: int) -> Iterator[tuple[float, float]]:
    """Give a mean and a deviation with ever more digits, as shares of white and as levels."""
    for digits in range(_MOST_DIGITS + max(-int(np.log10(std)), 0)):
        for unit, places in ((1, digits), (white, digits - 2)):
            with np.errstate(over="ignore"):
                pair = np.array([round(x * unit, places) / unit for x in (mean, std)], np.float32)
            if pair[1] and np.isfinite(pair).all():
                # Adding zero drops the sign of -0.
                yield float(str(pair[0])) + 0.0, float(str(pair[1]))


class Pair(NamedTuple):
    """A picture and a model's input, which are taken to show the same thing."""

    source: Array
    spec: ArraySpec
    # As H,W,C and then any frames, whatever its `layout`.
    target: Array
    layout: Names
    threads: int | None

    @classmethod
    def of(
        cls, source: Array, spec: ArraySpec, target: Array, names: Names | None, threads: int | None
    ) -> "Pair | None":
        """Pair the two arrays, or return None if `prepare` could not have made the target."""
        with contextlib.suppress(ShapeError, DTypeError, OptionError):
            spec = spec._replace(names=picture_names(spec))
            layout = picture_names(ArraySpec(target.shape, target.dtype, names))
            bind(Prepare(), spec, Context())
            before = dict(zip(spec.names or (), source.shape, strict=True))
            after = dict(zip(layout, target.shape, strict=True))
            frames = {name: length for name, length in before.items() if name not in _HWC}
            shape = (after.pop("H"), after.pop("W"), after.pop("C", 1))
            is_picture = min(shape[:2]) >= LEAST_SIDE and shape[2] in (1, 3)
            has_same_frames = after in (frames, frames or {"N": 1})
            if is_picture and has_same_frames and _fits_float32(source) and _fits_float32(target):
                order = [layout.index(name) for name in (*_HWC, *after) if name in layout]
                target = target.transpose(order).reshape(*shape, *frames.values())
                return cls(source, spec, np.ascontiguousarray(target), layout, threads)
        return None

    @property
    def moves_channels(self) -> bool:
        return self.spec.names != self.layout

    def run(self, operator: Prepare) -> Array:
        """Return what `prepare` makes of the picture, with its axes in the target's order."""
        frames = [name for name in self.spec.names or () if name not in _HWC]
        steps = bind(operator._replace(layout=(*_HWC, *frames)), self.spec, Context()).steps
        result: Array = pipelines.run(steps, (self.source,), Resources(threads=self.threads))[0]
        return result


def search_model_input(pair: Pair, rival: float = math.inf) -> Ranking:
    """Settle the colours and the framing first, and then try every filter within those.

    `rival` is the mean error of a plain resize. If no basic filter beats it, no other is tried.
    """
    is_gray = pair.target.shape[2] == 1
    colors = ["gray"] if is_gray else ["rgb", "bgr"]
    pictures = {color: _first(pair.run(Prepare(color=color, dtype=None))) for color in colors}
    framings = guess_framings(pictures[colors[0]], _first(pair.target))

    def framed(color: str, framing: Framing) -> FramedTrial:
        return FramedTrial(pair, pictures[color], color, framing)

    # Any order of the channels shows roughly where the picture is.
    trial = min((framed(colors[0], framing) for framing in framings), key=_rough_error)
    recolored = min(
        [trial, *(framed(color, trial.framing) for color in colors[1:])], key=_rough_error
    )
    if recolored is not trial:
        trial = min((framed(recolored.color, framing) for framing in framings), key=_rough_error)
    if _rough_error(trial) > rival:
        trial.candidates = _BASIC_FILTERS
    if trial.resizes and trial.dtype.kind != "f" and pair.target.dtype.kind == "f":
        in_float = FramedTrial(pair, pictures[trial.color], trial.color, trial.framing, True)
        # Rounding hardly changes which filters come close.
        close = search.shortlist(trial, trial.candidates, _MOST_IN_FLOAT)
        in_float.candidates = [c for c in close if c.convention.is_distinct_for(in_float.dtype)]
        trial = min(trial, in_float, key=lambda each: each.estimate(each.likeliest).mean)
    matches = search.search_sizes(trial)
    return Ranking(trial, matches[: None if trial.resizes else 1], "prepare", trial.options)


def _rough_error(trial: Trial) -> float:
    """Return the mean error of the best basic filter, which is enough to rank framings."""
    return min(trial.estimate(each).mean for each in search.shortlist(trial, _BASIC_FILTERS, 2))


class FramedTrial(Trial):
    """Tries the filters on a picture of one colour and framing, with any scale and offset."""

    def __init__(
        self, pair: Pair, picture: Array, color: str, framing: Framing, in_float: bool = False
    ) -> None:
        dtype = FLOAT32 if in_float else picture.dtype
        super().__init__(picture, _first(pair.target)[framing.filled], (0, 1), dtype, pair.threads)
        self.size, self.color, self.framing = framing.size, color, framing
        self.resizes = self.size != self.in_lengths
        self._pair, self._in_float = pair, in_float
        self._white = white(picture.dtype, pair.spec.bits)
        self._is_scaled = pair.target.dtype.kind == "f"

    @functools.cached_property
    def likeliest(self) -> Candidate:
        return min(search.shortlist(self, self.candidates), key=lambda c: self.estimate(c).mean)

    @functools.cached_property
    def tolerance(self) -> float:
        """Allow one level more where the picture was rounded before it was scaled."""
        tolerance = tolerance_of(self._target, self._target.dtype)
        if self._is_scaled and self.resizes and self.dtype.kind != "f":
            level = 1 / (self._white * min(self._operator.std or (1,)))
            tolerance += level * tolerance_of(self._source, self.dtype)
        return tolerance

    def options(self, candidate: Candidate) -> list[str]:
        operator, words = self._operator, []
        if self.resizes:
            words += self.framing.size_options(self.in_lengths) + candidate.filter_options(2)
            if not candidate.how.antialias and _antialiases_by_default(candidate):
                words.insert(words.index("--convention"), "--no-antialias")
            words += ["--resize-in-float"] * self._in_float
        words += self.framing.frame_options()
        for name in ("fill", "mean", "std"):
            if values := getattr(operator, name):
                words += [f"--{name}", values if values == "mean" else spell_numbers(values)]
        words += ["--color", self.color] * (self.color != "rgb")
        words += ["--dtype", str(operator.dtype)] * (operator.dtype != np.float32)
        if self._pair.layout != ("C", "H", "W"):
            words += ["--output-layout", spell_layout(self._pair.layout)]
        return words

    @functools.cached_property
    def _operator(self) -> Prepare:
        """The `prepare` without its resize. Its mean and deviation fit the likeliest filter."""
        framing, target = self.framing, self._pair.target
        mean, std = np.zeros(1), np.ones(1)
        if self._is_scaled:
            levels = super()._in_full(self.likeliest)[0][framing.kept]
            channels = zip(np.moveaxis(levels, 2, 0), np.moveaxis(self._target, 2, 0), strict=True)
            mean, std = np.transpose([mean_and_deviation(*c, self._white) for c in channels])
        fill = _first(target)[-1, -1].astype(np.float64)
        is_filled_with_mean = mean.any() and not fill.any()
        if self._is_scaled:
            fill = (fill * std + mean) * self._white
        if self.dtype.kind == "f":
            fill = fill.round(4 if self._white > 1 else 6)
        else:
            fill = fill.round().clip(0, self._white)
        operator = Prepare(
            color=self.color,
            crop=framing.frame if framing.crops else None,
            crop_rounding="down" if framing.rounds_down else "even",
            mean=_per_channel(mean, 0),
            std=_per_channel(std, 1),
            dtype=target.dtype,
            resize_in_float=self._in_float,
        )
        if not framing.pads:
            return operator
        return operator._replace(
            pad=framing.frame,
            pad_at="top-left" if framing.is_top_left else None,
            fill="mean" if is_filled_with_mean else _per_channel(fill, 0),
        )

    def _in_full(self, candidate: Candidate) -> tuple[Array, Array]:
        resize = candidate.resize(self.size) if self.resizes else None
        return self._pair.run(self._operator._replace(resize=resize)), self._pair.target

    def _in_result(self, box: Box) -> Box:
        kept = zip(self.framing.kept, box, strict=False)
        return *(slice(at.start + side.start, at.start + side.stop) for at, side in kept), box[2]

    def _estimated_error(self, pairs: Pairs) -> Error:
        levels, values = (
            np.concatenate(
                [each.reshape(-1, each.shape[2]).T for each in side], 1, dtype=np.float64
            )
            for side in zip(*pairs, strict=True)
        )
        if self._is_scaled:
            levels /= self._white
            slope, intercept = fit_lines(levels, values)
            levels = slope * levels + intercept
        return error_of([(levels, values)])


def _fits_float32(values: Array) -> bool:
    """Tell whether all values are finite, and small enough for the float32 of `prepare`."""
    most = np.finfo(np.float32).max
    return bool(values.dtype.kind in "iu" or -most < values.min() <= values.max() < most)


def _first(frames: Array) -> Array:
    """Return the first frame of an array whose axes are H, W, C and then any frames."""
    return np.ascontiguousarray(frames.reshape(*frames.shape[: len(_HWC)], -1)[..., 0])


def _antialiases_by_default(candidate: Candidate) -> bool:
    """Tell whether `prepare` would antialias unasked, and whether that changes this filter."""
    resize = resize_of(candidate.how.mode, None, convention=candidate.convention, size=1)
    assert resize is not None
    smooth, plain = (
        each.plan((8, 8), FLOAT32, (0, 1)) for each in (resize, resize._replace(antialias=False))
    )
    return smooth != plain


def _per_channel(values: Array, default: float) -> tuple[float, ...] | None:
    """Give a value that all channels share only once, and the default not at all."""
    numbers = tuple((values + 0.0).tolist())
    return numbers if len(set(numbers)) > 1 else None if numbers[0] == default else numbers[:1]
