"""Finding and reading a model's config, and joining it with the caller's own options."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensortool.core import arguments
from tensortool.errors import FileError, OptionError
from tensortool.ops.processors import (
    MODEL_TYPES,
    Options,
    Settings,
    timm_options,
    transformers_options,
)

# The files that may hold a folder's config, in the order in which transformers looks.
_NAMES = ("processor_config.json", "preprocessor_config.json", "config.json")
_MOST_BYTES = 1 << 24


class Config(NamedTuple):
    """A model's config, as options of `prepare`."""

    # To add to those that the caller gave.
    options: Options
    # The files that were read.
    files: tuple[str, ...]


def read_config(path: str | os.PathLike[str], given: Mapping[str, Any]) -> Config:
    """Read a config, or the one in a folder. Any of `given` that is not None overrides it."""
    path, files = os.fspath(path), list[str]()

    def load(name: str) -> Settings:
        files.append(name)
        try:
            with open(name, "rb") as file:
                return _parsed(file.read(_MOST_BYTES))
        except OSError as error:
            hint = "name a model's folder on this machine, or its preprocessor_config.json"
            raise FileError(f"{name}: cannot be read: {error.strerror}", hint) from error

    try:
        names = [os.path.join(path, name) for name in _NAMES]
        found = [*filter(os.path.isfile, names)] if os.path.isdir(path) else [path]
        config = next(filter(None, map(_picture_part, map(load, found))), None)
        if config is None:
            files.clear()
            raise OptionError(
                "it holds no config of an image processor or of timm",
                hint="name a preprocessor_config.json, timm's config.json, or the folder with one",
            )
        if "pretrained_cfg" in config or "architecture" in config:
            options = timm_options(config)
        else:
            source, uses_pillow = files[-1], str(given.get("convention")).startswith("pillow")
            name = config.get("image_processor_type") or config.get("feature_extractor_type")
            name = name or _processor_beside(source, load)
            files.append(source)
            options = transformers_options(str(name), config, uses_pillow)
    except OptionError as error:
        raise OptionError(f"{(files or [path])[-1]}: {error.message}", error.hint) from error
    return Config(_overridden(options, given), tuple(dict.fromkeys(files)))


@functools.lru_cache(maxsize=8)
def _parsed(text: bytes) -> Settings:
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"it is not JSON: {error}") from error
    return Settings(config if isinstance(config, dict) else {})


def _picture_part(config: Settings) -> Settings | None:
    """Return what a file says about pictures, if anything."""
    if isinstance(config.get("image_processor"), dict):
        return Settings(config["image_processor"])
    marks = ("image_processor_type", "feature_extractor_type", "size", "image_mean", "do_resize")
    is_processor = any(map(config.get, marks)) and "model_type" not in config
    is_timm = "pretrained_cfg" in config or {"architecture", "input_size"} <= config.keys()
    return config if is_processor or is_timm else None


def _processor_beside(path: str, load: Callable[[str], Settings]) -> str:
    beside = os.path.join(os.path.dirname(path), "config.json")
    if not os.path.isfile(beside):
        raise OptionError(
            "it has no image_processor_type, and no config.json beside it names the model",
            hint="put the model's config.json in the same folder",
        )
    model = load(beside)
    return model.get("image_processor_type") or model.choice("model_type", MODEL_TYPES)


_SIZES = {"size", "scale_factor", "short_side", "long_side", "fit", "size_from"}
_VALUES = {"mean", "std", "resize_in_float", "library"}


def _overridden(options: Options, given: Mapping[str, Any]) -> Options:
    """Return a config's options, less those that the caller's own replace or make senseless."""
    named = {name for name, value in given.items() if value is not None and value is not False}
    dropped = set(named)
    if named & _SIZES - options.keys():
        dropped |= {*_SIZES, "size_rule"}
    dtype = arguments.optional_dtype(given.get("dtype"))
    if "labels" in named:
        dropped |= {*_VALUES, "color", "mode", "fill"}
    elif dtype is not None and dtype.kind != "f":
        dropped |= _VALUES
    kept = {name: value for name, value in options.items() if value and name not in dropped}
    if (given.get("color") or options.get("color")) == "bgr" != options.get("color"):
        kept |= {name: kept[name][::-1] for name in ("mean", "std") if name in kept}
    result = {**{name: given[name] for name in named}, **kept}
    has_border = "pad" in result or "pad_to_multiple" in result
    if kept.get("fill") == "mean" and not (has_border and "mean" in result):
        del kept["fill"]
    if not has_border:
        kept.pop("pad_at", None)
    # Both libraries fill a crop that reaches beyond the picture.
    if "crop" in options and "fill" not in named and _may_exceed(options):
        kept.setdefault("fill", 0)
    return kept


def _may_exceed(options: Options) -> bool:
    """Tell whether the crop can be larger than the resized picture."""
    sides = options.get("size") or (options.get("short_side", 0),) * 2
    return "long_side" in options or any(map(int.__gt__, options["crop"], sides))
