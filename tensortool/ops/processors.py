"""What the image processors of transformers and timm do, as options of `prepare`."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from tensortool.errors import OptionError

# Keywords of `tensortool.prepare`.
Options = dict[str, Any]

_BY_HAND = "give prepare's options instead of --config, or use the library itself"


class Settings(dict[str, Any]):
    """The keys of a config. Each method reads one, and refuses a value of another kind."""

    def refuse(self, key: str, reason: str = "which cannot be reproduced") -> NoReturn:
        raise OptionError(f"{key} is {json.dumps(self.get(key))[:200]}, {reason}", _BY_HAND)

    def is_on(self, key: str) -> bool:
        if self.get(key) not in (True, False, None):
            self.refuse(key, "not true or false")
        return bool(self.get(key))

    def count(self, key: str) -> int:
        return int(self[key]) if _is_count(self.get(key)) else self.refuse(key, "not a length")

    def positive(self, key: str) -> float:
        if not (_is_number(self.get(key)) and self[key] > 0):
            self.refuse(key, "not a number above 0")
        return float(self[key])

    def per_channel(self, key: str, channels: int = 3) -> list[float]:
        value: Any = self.get(key)
        values = value if isinstance(value, list) else [value]
        if len(values) not in (1, channels) or not all(map(_is_number, values)):
            self.refuse(key, "not one number, or one for each channel")
        return values * (channels // len(values))

    def choice(self, key: str, choices: Mapping[Any, str]) -> str:
        if not (isinstance(self.get(key), int | str) and self[key] in choices):
            self.refuse(key)
        return choices[self[key]]

    def size(self, key: str, is_square: bool = True) -> dict[str, int]:
        """Read a size as a dictionary. Old configs have a number or a list."""
        size = self.get(key)
        if isinstance(size, list) and len(size) == 2:
            size = {"height": size[0], "width": size[1]}
        elif not isinstance(size, dict):
            size = {"height": size, "width": size} if is_square else {"shortest_edge": size}
        size = {name: length for name, length in size.items() if length is not None}
        return size if all(map(_is_count, size.values())) else self.refuse(key, "not a size")

    def plane(self, key: str) -> tuple[int, int]:
        size = self.size(key)
        if size.keys() != {"height", "width"}:
            self.refuse(key, "not a height and a width")
        return size["height"], size["width"]


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _plain_size(settings: Settings, longest: int | None = None) -> Options:
    size = settings.size("size", settings.is_on("default_to_square"))
    if longest and isinstance(settings["size"], int):
        size = {"shortest_edge": settings["size"], "longest_edge": longest}
    match sorted(size.items()):
        case [("height", height), ("width", width)]:
            return {"size": (height, width)}
        case [("shortest_edge", short)]:
            return {"short_side": short}
        case [("longest_edge", long), ("shortest_edge", short)]:
            # A limit below the short side always decides, as one that equals it does.
            return {"short_side": min(short, long), "long_side": long, "size_rule": "transformers"}
        case [("max_height", height), ("max_width", width)]:
            return {"fit": (height, width), "size_rule": "transformers"}
    settings.refuse("size")


def _clip_size(settings: Settings) -> Options:
    return {"size": (224, 224)} if settings.is_on("use_square_size") else _plain_size(settings)


def _convnext_size(settings: Settings) -> Options:
    side = _plain_size(settings).get("short_side") or settings.refuse("size")
    if side >= 384:
        return {"size": (side, side)}
    return {"short_side": int(side / settings.positive("crop_pct")), "crop": (side, side)}


def _detr_size(settings: Settings) -> Options:
    return _plain_size(
        settings, None if settings["max_size"] is None else settings.count("max_size")
    )


def _yolos_size(settings: Settings) -> Options:
    size = _detr_size(settings)
    return size | {"size_rule": "yolos", "multiple_of": 16} if "long_side" in size else size


def _mask2former_size(settings: Settings) -> Options:
    size = _detr_size(settings)
    if settings["size_divisor"] == 0:
        return size
    return size | {"size_rule": "transformers", "multiple_of": settings.count("size_divisor")}


def _sam_size(settings: Settings) -> Options:
    longest = settings.size("size").get("longest_edge") or settings.refuse("size")
    return {"fit": longest, "size_rule": "sam"}


def _dpt_size(settings: Settings) -> Options:
    kind = "fit" if settings.is_on("keep_aspect_ratio") else "size"
    multiple = settings.count("ensure_multiple_of")
    return {kind: settings.plane("size"), "size_rule": "dpt", "multiple_of": multiple}


def _pixtral_size(settings: Settings) -> Options:
    box = settings.size("size").get("longest_edge") or settings.plane("size")
    height, width = settings.plane("patch_size")
    multiple = height if height == width else settings.refuse("patch_size")
    return {"fit": box, "size_rule": "pixtral", "multiple_of": multiple}


def _donut_box(settings: Settings) -> tuple[int, ...]:
    return settings.plane("size")[:: -1 if isinstance(settings["size"], list) else 1]


def _donut_size(settings: Settings) -> Options:
    box = _donut_box(settings)
    if not settings.is_on("do_thumbnail"):
        return {"short_side": min(box)}
    if settings["resample"] == 0:  # its Pillow back end then makes the thumbnail by bicubic
        settings.refuse("resample")
    return {"fit": box, "size_rule": "donut"}


def _plain_border(settings: Settings) -> Options:
    """Pad to `pad_size`. Without one the library pads to a batch's largest, which --pad gives."""
    has_size = settings.is_on("do_pad") and settings.get("pad_size") is not None
    size = {"pad": settings.plane("pad_size")} if has_size else {}
    return size | {"pad_at": "top-left", "fill": "mean"} if settings.is_on("do_pad") else {}


def _no_border(settings: Settings) -> Options:
    return {}


def _mask2former_border(settings: Settings) -> Options:
    return _plain_border(Settings(settings, do_pad=True))


def _pixtral_border(settings: Settings) -> Options:
    return _plain_border(Settings(settings, pad_size=None))


def _dpt_border(settings: Settings) -> Options:
    if not settings.is_on("do_pad"):
        return {}
    return {"pad_to_multiple": settings.count("size_divisor"), "fill": "mean"}


def _donut_border(settings: Settings) -> Options:
    if settings.is_on("do_thumbnail") and not settings.is_on("do_resize"):
        settings.refuse("do_resize")
    return {"pad": _donut_box(settings)} if settings.is_on("do_pad") else {}


class Processor(NamedTuple):
    """One of transformers' classes of image processor."""

    # Where its defaults differ from `_DEFAULTS`.
    defaults: Mapping[str, Any]
    size: Callable[[Settings], Options] = _plain_size
    border: Callable[[Settings], Options] = _no_border
    # The keys that it never reads, which are therefore false.
    ignores: tuple[str, ...] = ()
    # The keys that ask it for something that `prepare` cannot do.
    refused: tuple[str, ...] = ()
    resizes_in_float: bool = False
    has_pillow: bool = True


_DEFAULTS = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "default_to_square"), True),
    "size": 224,
    "resample": 2,
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": 3,
}
_CROPPED = {"default_to_square": False, "do_center_crop": True, "crop_size": 224}
_DETECTOR = _IMAGENET | {"size": {"shortest_edge": 800, "longest_edge": 1333}, "do_pad": True}
_DETECTOR |= {"default_to_square": False, "max_size": 1333}
_CROP = ("do_center_crop",)

# By the name of the class, less "ImageProcessor". These are as in transformers 5.
PROCESSORS = {
    "Beit": Processor({"resample": 3, "crop_size": 224}),
    "Bit": Processor(_OPENAI | _CROPPED, border=_plain_border),
    "Blip": Processor(_OPENAI | {"size": [384, 384]}, border=_plain_border),
    "CLIP": Processor(_OPENAI | _CROPPED, _clip_size, _plain_border),
    "ConvNext": Processor(
        {"resample": 3, "size": 384, "default_to_square": False, "crop_pct": 0.875},
        _convnext_size,
        refused=_CROP,
    ),
    "DeiT": Processor(
        {"resample": 3, "size": [256, 256], "do_center_crop": True, "crop_size": 224},
        border=_plain_border,
    ),
    "Detr": Processor(_DETECTOR, _detr_size, _plain_border, _CROP),
    "DINOv3ViT": Processor(_IMAGENET, resizes_in_float=True, has_pillow=False),
    "Donut": Processor(
        {"size": {"height": 2560, "width": 1920}, "do_thumbnail": True, "do_pad": True},
        _donut_size,
        _donut_border,
        refused=(*_CROP, "do_align_long_axis"),
    ),
    "DPT": Processor(
        {"resample": 3, "size": 384, "ensure_multiple_of": 1}, _dpt_size, _dpt_border, refused=_CROP
    ),
    "EfficientNet": Processor(
        {"resample": 3, "size": 346, "crop_size": 289, "include_top": True, "rescale_offset": False}
    ),
    "Gemma3": Processor({}, ignores=_CROP, refused=("do_pan_and_scan",)),
    "GroundingDino": Processor(_DETECTOR, _detr_size, _plain_border, _CROP),
    "Llava": Processor(_OPENAI | _CROPPED, refused=("do_pad",)),
    "Mask2Former": Processor(
        _DETECTOR | {"max_size": None, "size_divisor": 32},
        _mask2former_size,
        _mask2former_border,
        _CROP,
    ),
    "MobileNetV1": Processor(_CROPPED | {"size": 256}, border=_plain_border),
    "MobileNetV2": Processor(_CROPPED | {"size": 256}),
    "MobileViT": Processor(
        _CROPPED | {"resample": 3, "crop_size": 256, "do_flip_channel_order": True},
        ignores=("do_normalize",),
    ),
    "OwlViT": Processor(_OPENAI | {"size": 768, "crop_size": 768}, border=_plain_border),
    "Pixtral": Processor(
        _OPENAI | {"size": {"longest_edge": 1024}, "patch_size": 16, "do_pad": True},
        _pixtral_size,
        _pixtral_border,
        refused=_CROP,
    ),
    "RTDetr": Processor(
        _IMAGENET | {"size": [640, 640], "default_to_square": False, "do_normalize": False},
        border=_plain_border,
        ignores=_CROP,
    ),
    "Sam": Processor(
        _IMAGENET | {"size": {"longest_edge": 1024}, "do_pad": True, "pad_size": 1024},
        _sam_size,
        _plain_border,
    ),
    "Sam2": Processor(_IMAGENET | {"size": 1024}, border=_plain_border, has_pillow=False),
    "Segformer": Processor(_IMAGENET | {"size": 512}, ignores=_CROP),
    "Siglip": Processor(
        {"resample": 3, "size": [224, 224], "default_to_square": False}, border=_plain_border
    ),
    "Swin2SR": Processor(
        {"do_pad": True}, ignores=(*_CROP, "do_resize", "do_normalize"), refused=("do_pad",)
    ),
    "ViT": Processor({}, border=_plain_border),
    "Yolos": Processor(_DETECTOR, _yolos_size, _plain_border, _CROP),
}
# The processor of each model_type, for a config that names none.
MODEL_TYPES = {
    model: processor
    for processor, models in {
        "Beit": "beit data2vec-vision",
        "Bit": "bit dinov2 focalnet hiera",
        "Blip": "blip blip-2 instructblip",
        "CLIP": "altclip clip git groupvit kosmos-2 vipllava xclip",
        "ConvNext": "convnext convnextv2 cvt regnet resnet",
        "Detr": "detr table-transformer",
        "DINOv3ViT": "dinov3_vit",
        "Donut": "donut-swin",
        "DPT": "depth_anything dpt",
        "EfficientNet": "align efficientnet",
        "GroundingDino": "grounding-dino",
        "MobileNetV1": "mobilenet_v1",
        "MobileNetV2": "mobilenet_v2",
        "MobileViT": "mobilevit mobilevitv2",
        "RTDetr": "rt_detr",
        "Segformer": "segformer upernet",
        "Siglip": "paligemma siglip",
        "ViT": "clipseg dinat ijepa swiftformer swin swinv2 trocr vit vit_mae vit_msn",
        **{name: name.lower() for name in ("DeiT", "Gemma3", "Llava", "Mask2Former", "OwlViT")},
        **{name: name.lower() for name in ("Pixtral", "Sam", "Sam2", "Swin2SR", "Yolos")},
    }.items()
    for model in models.split()
}
# Keys that some processors read and the others ignore, or that have no bearing on the pixels.
_KNOWN_KEYS = {
    *_DEFAULTS,
    *(key for row in PROCESSORS.values() for key in (*row.defaults, *row.refused)),
    *("keep_aspect_ratio", "use_square_size", "rescale", "pad_and_return_pixel_mask"),
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class"),
    *("auto_map", "transformers_version", "_valid_processor_keys", "do_convert_rgb", "device"),
    *("data_format", "return_tensors", "disable_grouping", "image_seq_length", "format"),
    *("do_convert_annotations", "return_segmentation_masks", "mask_size", "mask_pad_size"),
    *("do_reduce_labels", "reduce_labels", "ignore_index", "num_labels", "_max_size"),
    *("size_divisibility", "do_flip_channels", "pan_and_scan_min_crop_size"),
    *("pan_and_scan_max_num_crops", "pan_and_scan_min_ratio_to_activate"),
}
# By Pillow's numbers. Its nearest is PyTorch's nearest-exact.
_PILLOW_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_TORCH_MODES = _PILLOW_MODES | {0: "nearest-exact"}


def transformers_options(name: str, config: Settings, uses_pillow: bool) -> Options:
    """Follow the class of that name, in the default back end or in that of Pillow."""
    row = PROCESSORS.get(re.sub("(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", name))
    if row is None:
        raise OptionError(f"the processor {name} cannot be reproduced", _BY_HAND)
    if uses_pillow and not row.has_pillow:
        raise OptionError(f"{name} has no Pillow back end", hint="leave out --convention")
    if re.search("AutoImageProcessor|AutoFeatureExtractor", str(config.get("auto_map"))):
        config.refuse("auto_map", "which names the model's own code")
    for key, value in config.items():
        if key not in _KNOWN_KEYS and value is not None:
            config.refuse(key, "and that key is not known")
    settings = Settings({**_DEFAULTS, **row.defaults, **config, **dict.fromkeys(row.ignores)})
    if row is PROCESSORS["OwlViT"] and "rescale" in config:
        settings["do_rescale"] = config["rescale"]
    if row.defaults is _DETECTOR and "do_pad" not in config:
        settings["do_pad"] = config.get("pad_and_return_pixel_mask", True)
    for key in filter(settings.is_on, row.refused):
        settings.refuse(key, f"which cannot be reproduced for {name}")

    options: Options = {"library": "transformers"}
    if settings.is_on("do_resize"):
        options |= row.size(settings)
        options["mode"] = settings.choice(
            "resample", _PILLOW_MODES if uses_pillow else _TORCH_MODES
        )
        options["resize_in_float"] = row.resizes_in_float and settings.is_on("do_rescale")
    if settings.is_on("do_center_crop"):
        options["crop"] = settings.plane("crop_size")
    if "crop" in options:
        options["crop_rounding"] = "down" if uses_pillow else "zero"
    if "do_flip_channel_order" in row.defaults and settings.is_on("do_flip_channel_order"):
        options["color"] = "bgr"
    return options | row.border(settings) | _scaling(settings, "include_top" in row.defaults)


def _scaling(settings: Settings, is_efficientnet: bool) -> Options:
    """Fold the rescaling and the normalisation into a mean and a deviation of values in 0..1."""
    rescales, mean, std = settings.is_on("do_rescale"), [0.0] * 3, [1.0] * 3
    white = round(255 * settings.positive("rescale_factor"), 12) if rescales else 255
    if settings.is_on("do_normalize"):
        mean, std = settings.per_channel("image_mean"), settings.per_channel("image_std")
    if is_efficientnet and rescales and settings.is_on("rescale_offset"):
        mean = [value + 1 for value in mean]
    if is_efficientnet and settings.is_on("include_top"):
        std = [a * b for a, b in zip(std, settings.per_channel("image_std"), strict=True)]
    return {
        "mean": tuple([value / white for value in mean]) if any(mean) else None,
        "std": tuple([value / white for value in std]) if std != [white] * 3 else None,
    }


_TIMM_DEFAULTS = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.875,
    "crop_mode": "center",
    "interpolation": "bicubic",
    "mean": _IMAGENET["image_mean"],
    "std": _IMAGENET["image_std"],
}


def timm_options(config: Settings) -> Options:
    """Follow `create_transform` for evaluation, which reads only the keys of `_TIMM_DEFAULTS`."""
    given, model = config.get("pretrained_cfg", config), config.get("model_args") or {}
    if not (isinstance(given, dict) and isinstance(model, dict)):
        config.refuse("model_args" if isinstance(given, dict) else "pretrained_cfg")
    settings = Settings({key: given.get(key) or value for key, value in _TIMM_DEFAULTS.items()})
    match settings["input_size"]:
        case [1 | 3 as channels, height, width] if _is_count(height) and _is_count(width):
            crop = height, width
        case _:
            settings.refuse("input_size")
    sizes = (None, [*crop], height if height == width else None)
    if model.get("in_chans") not in (None, channels) or model.get("img_size") not in sizes:
        config.refuse("model_args", "which disagrees with input_size")
    box = tuple([math.floor(length / settings.positive("crop_pct")) for length in crop])
    mean, std = (tuple(settings.per_channel(key, channels)) for key in ("mean", "std"))
    modes = {mode: mode for mode in _PILLOW_MODES.values()}
    options = {"library": "timm", "convention": "pillow", "ignore_orientation": True}
    options |= {"mode": settings.choice("interpolation", modes), "crop": crop}
    options |= {"color": "gray" if channels == 1 else None, "mean": mean, "std": std}
    match settings["crop_mode"]:
        case "center" if box[0] == box[1]:
            return options | {"short_side": box[0]}
        case "squash":
            return options | {"size": box}
        case "border":
            fill = tuple([round(255 * value) for value in mean])
            return options | {"fit": box, "size_rule": "timm", "fill": fill}
    settings.refuse("crop_mode", f"which cannot be reproduced for a size of {height},{width}")
