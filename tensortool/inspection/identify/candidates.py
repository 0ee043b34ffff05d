"""The resizes that `identify` tries, and how each is written as options of `upsample`."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensortool.ops.resize import Resize
from tensortool.plan.conventions import convention_named, opencv, pillow
from tensortool.plan.conventions.onnx import Onnx

Factors = tuple[float, ...]

_MODE_NAMES = {("linear", 2): "bilinear", ("linear", 3): "trilinear", ("cubic", 2): "bicubic"}
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


class Candidate(NamedTuple):
    convention: str
    mode: str
    align_corners: bool = False
    antialias: bool = False
    onnx: Onnx | None = None
    # None when the resize is given the size.
    factors: Factors | None = None

    @property
    def heeds_factors(self) -> bool:
        """Whether a scale factor can give other values than the size that it leads to."""
        if self.convention == "torch":
            return self.mode != "area" and not self.align_corners
        if self.onnx is not None:
            return self.antialias or self.onnx.coordinate_transformation_mode != "align_corners"
        return self.convention == "opencv" and self.mode != "nearest-exact"

    def with_attributes(self, **attributes: Any) -> "Candidate":
        return self._replace(onnx=dataclasses.replace(self.onnx or Onnx(), **attributes))

    def resize(self, size: tuple[int, ...]) -> Resize:
        return Resize.of(
            None if self.factors else size,
            self.factors,
            self.mode,
            self.align_corners or None,
            antialias=self.antialias,
            convention=self.onnx or convention_named(self.convention),
        )

    def options(self, size: tuple[int, ...]) -> list[str]:
        mode = _MODE_NAMES.get((self.mode, len(size)), self.mode)
        # A lone number is for every axis, and only some modes say how many that is.
        is_lone = self.factors and len(set(self.factors)) == 1 and mode != self.mode
        numbers = (self.factors or size)[: 1 if is_lone else None]
        words = ["--scale-factor" if self.factors else "--size"]
        words += [",".join(str(number).removesuffix(".0") for number in numbers), "--mode", mode]
        words += ["--align-corners"] * self.align_corners + ["--antialias"] * self.antialias
        words += ["--convention", self.convention]
        for attribute in self.onnx.spell() if self.onnx else ():
            words += ["--attribute", attribute]
        return words


def by_size(size: tuple[int, ...]) -> Iterator[Candidate]:
    """Yield every way to resize to a size; of equal ones, the likelier comes first."""
    for mode in ("nearest", "nearest-exact", "area", "lanczos"):
        yield Candidate("torch", mode)
    flag = (False, True)
    for mode, align_corners, antialias in itertools.product(("linear", "cubic"), flag, flag):
        yield Candidate("torch", mode, align_corners, antialias)
    for name, mode in itertools.product(("pillow", "pillow-11"), pillow.MODES):
        yield Candidate(name, mode)
    for mode in opencv.MODES:
        yield Candidate("opencv", mode)
    # This one is half_pixel, but for an output of length 1.
    rare = ["pytorch_half_pixel"] if 1 in size else []
    for transformation in ("half_pixel", "asymmetric", "align_corners", *rare):
        yield from onnx_filters(transformation)


def by_aspect_policy(candidates: list[Candidate]) -> Iterator[Candidate]:
    for candidate, policy in itertools.product(candidates, ("not_larger", "not_smaller")):
        if candidate.onnx is not None and candidate.heeds_factors:
            yield candidate.with_attributes(keep_aspect_ratio_policy=policy)


def onnx_filters(transformation: str) -> Iterator[Candidate]:
    def candidate(mode: str, antialias: bool = False, **attributes: Any) -> Candidate:
        return Candidate("onnx", mode, antialias=antialias).with_attributes(
            coordinate_transformation_mode=transformation, **attributes
        )

    for rounding in _ROUNDINGS:
        yield candidate("nearest", nearest_mode=rounding)
    yield candidate("linear")
    for exclude in (False, True):
        yield candidate("linear", antialias=True, exclude_outside=exclude)
        for antialias, a in itertools.product((False, True), (-0.75, -0.5)):
            yield candidate("cubic", antialias, cubic_coeff_a=a, exclude_outside=exclude)
