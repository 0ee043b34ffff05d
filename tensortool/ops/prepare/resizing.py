"""The resize within `prepare`, whose defaults are torchvision's rather than PyTorch's."""

import contextlib
from typing import Any

from tensortool.errors import OptionError
from tensortool.ops.modes import MODES
from tensortool.ops.resize import Resize

SIZE_OPTIONS = ("size", "scale_factor", "short_side", "long_side")


def resize_of(mode: str | None, antialias: bool | None, **options: Any) -> Resize | None:
    """Take the options of `Resize.of`. With no size, a picture is not resized."""
    if mode is not None and mode not in MODES:
        raise OptionError(f"there is no mode {mode!r}", hint=f"use one of {', '.join(MODES)}")
    resize = Resize.of(mode=mode, antialias=bool(antialias), **options)
    if all(options[name] is None for name in SIZE_OPTIONS):
        return None
    if resize.convention.mode is not None:  # the attributes of an ONNX node say it all
        return resize
    resize = resize._replace(mode=mode or "bilinear")
    if antialias is None and resize.convention.blends(resize.filter):
        # Not every library can antialias every filter.
        with contextlib.suppress(OptionError):
            resize.convention.check(resize.filter._replace(antialias=True))
            return resize._replace(antialias=True)
    return resize
