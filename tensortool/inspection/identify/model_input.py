"""Which `prepare` command turns a picture into a model's input."""

import contextlib
import functools
import math
from typing import NamedTuple

import numpy as np

from tensortool.core.axes import Names
from tensortool.core.boxes import Box
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.execute import memory
from tensortool.inspection.identify import scaling, search
from tensortool.inspection.identify.candidates import Candidate, spell_layout, spell_numbers
from tensortool.inspection.identify.findings import Ranking
from tensortool.inspection.identify.framings import Framing, guess_framings
from tensortool.inspection.identify.trial import Error, Pairs, Trial, error_of, tolerance_of
from tensortool.ops.pointwise import white
from tensortool.ops.prepare.operator import Prepare, picture_names
from tensortool.ops.prepare.resizing import SIZE_OPTIONS, resize_of
from tensortool.ops.prepare.standardize import FLOAT32
from tensortool.plan.conventions import convention_named
from tensortool.plan.resize import Filter

# In fewer pixels a side, a scale and an offset could be made to fit by chance.
LEAST_SIDE = 8
# One filter of each kind, with which to choose among the framings.
_SCOUTS = [
    Candidate(convention_named("torch"), Filter("linear", antialias=True)),
    Candidate(convention_named("torch"), Filter("linear")),
    Candidate(convention_named("torch"), Filter("linear", align_corners=True)),
    Candidate(convention_named("torch"), Filter("nearest")),
    Candidate(convention_named("torch"), Filter("nearest-exact")),
    Candidate(convention_named("tensorflow-1"), Filter("linear")),
]
_MOST_IN_FLOAT = 40
_HWC = ("H", "W", "C")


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
        """Return None unless `prepare` could have made one of the other."""
        with contextlib.suppress(ShapeError, DTypeError, OptionError):
            spec = spec._replace(names=picture_names(spec))
            layout = picture_names(ArraySpec(target.shape, target.dtype, names))
            Prepare().steps(spec)
            before = dict(zip(spec.names or (), source.shape, strict=True))
            after = dict(zip(layout, target.shape, strict=True))
            frames = {name: length for name, length in before.items() if name not in _HWC}
            shape = (after.pop("H"), after.pop("W"), after.pop("C", 1))
            is_picture = min(shape[:2]) >= LEAST_SIDE and shape[2] in (1, 3)
            if is_picture and after in (frames, frames or {"N": 1}) and _is_plain(source, target):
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
        steps = operator._replace(layout=(*_HWC, *frames)).steps(self.spec)
        result: Array = memory.run(steps, (self.source,), Resources(threads=self.threads))[0]
        return result


def search_model_input(pair: Pair, rival: float = math.inf) -> Ranking:
    """Settle the colours and the framing first, and then try every filter within those.

    `rival` is the mean error of a plain resize. If no scout does better, the search ends there.
    """
    is_gray = pair.target.shape[2] == 1
    colors = ["gray"] if is_gray else ["rgb", "bgr"]
    pictures = {color: _first(pair.run(Prepare(color=color, dtype=None))) for color in colors}
    framings = guess_framings(pictures[colors[0]], _first(pair.target))

    def framed(color: str, framing: Framing) -> FramedTrial:
        return FramedTrial(pair, pictures[color], color, framing)

    # Any order of the channels shows roughly where the picture is.
    trial = min((framed(colors[0], framing) for framing in framings), key=_scouted)
    recolored = min([trial, *(framed(color, trial.framing) for color in colors[1:])], key=_scouted)
    if recolored is not trial:
        trial = min((framed(recolored.color, framing) for framing in framings), key=_scouted)
    if _scouted(trial) > rival:
        trial.candidates = _SCOUTS
    if trial.resizes and trial.dtype.kind != "f" and pair.target.dtype.kind == "f":
        in_float = FramedTrial(pair, pictures[trial.color], trial.color, trial.framing, True)
        # Rounding hardly changes which filters come close.
        close = search.shortlist(trial, trial.candidates, _MOST_IN_FLOAT)
        in_float.candidates = [c for c in close if c.convention.is_distinct_for(in_float.dtype)]
        trial = min(trial, in_float, key=lambda each: each.estimate(each.likeliest).mean)
    matches = search.search_sizes(trial)
    return Ranking(trial, matches[: None if trial.resizes else 1], "prepare", trial.options)


def _scouted(trial: Trial) -> float:
    return min(trial.estimate(scout).mean for scout in search.shortlist(trial, _SCOUTS, 2))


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
                words += [f"--{name}", spell_numbers(values)]
        words += ["--color", self.color] * (self.color != "rgb")
        words += ["--dtype", str(operator.dtype)] * (operator.dtype != np.float32)
        if self._pair.layout != ("C", "H", "W"):
            words += ["--output-layout", spell_layout(self._pair.layout)]
        return words

    @functools.cached_property
    def _operator(self) -> Prepare:
        """All but the resize. The likeliest filter gives the scaling for every other."""
        framing, target = self.framing, self._pair.target
        mean, std = np.zeros(1), np.ones(1)
        if self._is_scaled:
            levels = super()._in_full(self.likeliest)[0][framing.kept]
            channels = zip(np.moveaxis(levels, 2, 0), np.moveaxis(self._target, 2, 0), strict=True)
            mean, std = np.transpose(
                [scaling.mean_and_deviation(*c, self._white) for c in channels]
            )
        fill = _first(target)[-1, -1].astype(np.float64)
        if self._is_scaled:
            fill = (fill * std + mean) * self._white
        is_whole = self.dtype.kind != "f"
        fill = (
            fill.round().clip(0, self._white)
            if is_whole
            else fill.round(4 if self._white > 1 else 6)
        )
        return Prepare(
            color=self.color,
            crop=framing.frame if framing.crops else None,
            crop_rounding="down" if framing.rounds_down else "even",
            pad=framing.frame if framing.pads else None,
            fill=_per_channel(fill, 0) if framing.pads else None,
            mean=_per_channel(mean, 0),
            std=_per_channel(std, 1),
            dtype=target.dtype,
            resize_in_float=self._in_float,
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
            slope, intercept = scaling.fit_lines(levels, values)
            levels = slope * levels + intercept
        return error_of([(levels, values)])


def _is_plain(source: Array, target: Array) -> bool:
    """Tell whether all values are finite, and small enough for the float32 of `prepare`."""
    most = np.finfo(np.float32).max
    return all(x.dtype.kind in "iu" or -most < x.min() <= x.max() < most for x in (source, target))


def _first(frames: Array) -> Array:
    return np.ascontiguousarray(frames.reshape(*frames.shape[: len(_HWC)], -1)[..., 0])


def _antialiases_by_default(candidate: Candidate) -> bool:
    """Tell whether `prepare` would antialias unasked, and whether that changes this filter."""
    sizes = dict.fromkeys(SIZE_OPTIONS) | {"size": 1}
    resize = resize_of(candidate.how.mode, None, convention=candidate.convention, **sizes)
    assert resize is not None
    smooth, plain = (
        each.plan((8, 8), FLOAT32, (0, 1)) for each in (resize, resize._replace(antialias=False))
    )
    return smooth != plain


def _per_channel(values: Array, default: float) -> tuple[float, ...] | None:
    """Give a value that all channels share only once, and the default not at all."""
    numbers = tuple((values + 0.0).tolist())
    return numbers if len(set(numbers)) > 1 else None if numbers[0] == default else numbers[:1]
