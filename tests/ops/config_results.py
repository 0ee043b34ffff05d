"""Compare `prepare --config` with transformers and timm themselves, and store their results.

    python -m tests.ops.config_results [MODEL_FOLDER...]

It needs both libraries and torchvision. `test_configs.py` checks the stored results without them.
"""

import itertools
import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import tensortool as tt
from tensortool.ops.processors import MODEL_TYPES, PROCESSORS

STORED = Path(__file__).with_suffix(".jsonl")
TOLERANCE = 1e-4
PICTURES = {
    "landscape": (120, 161, 3),
    "portrait": (203, 150, 3),
    "wide": (108, 192, 3),
    "tiny": (5, 7, 3),
    "grey": (90, 61),
    "alpha": (64, 64, 4),
}
HALF = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
SIDES = {"shortest_edge": 80, "longest_edge": 133}
BOX = {"height": 70, "width": 100}
# Besides each class's defaults.
VARIATIONS = [
    ("ViT", {"size": 48, "resample": 1, **HALF}),
    ("ViT", {"size": [40, 50], "resample": 0, "do_rescale": False, "do_normalize": False}),
    ("ViT", {"size": SIDES, "do_center_crop": True, "crop_size": 77, "rescale_factor": 0.01}),
    ("ViT", {"do_resize": False, "do_pad": True, "pad_size": {"height": 210, "width": 200}}),
    ("Beit", {"size": 64, "crop_size": 57, "do_center_crop": True, "do_reduce_labels": True}),
    ("Bit", {"size": 64, "crop_size": [61, 83], "do_normalize": None}),
    ("Blip", {"size": 48}),
    ("CLIP", {"size": 64, "crop_size": 64}),
    ("CLIP", {"size": 64, "use_square_size": True, "do_center_crop": False}),
    ("ConvNext", {"size": 64, "crop_pct": 0.9}),
    ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 1.15}),
    ("DeiT", {"size": 64, "crop_size": 57}),
    ("Detr", {"size": 80, "max_size": 133}),
    ("Detr", {"size": {"max_height": 70, "max_width": 100}, "pad_size": BOX}),
    ("Detr", {"size": 80, "pad_size": 200, "pad_and_return_pixel_mask": False}),
    ("DINOv3ViT", {"size": 64, "default_to_square": False, "resample": 3}),
    ("Donut", {"size": [100, 70], "resample": 3}),
    ("Donut", {"size": {"height": 100, "width": 75}, "do_thumbnail": False, "do_pad": False}),
    ("DPT", {"size": 126, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", {"size": {"height": 80, "width": 112}, "ensure_multiple_of": 32}),
    ("DPT", {"do_resize": False, "do_pad": True, "size_divisor": 32}),
    ("EfficientNet", {"size": 64, "rescale_offset": True, "rescale_factor": 1 / 127.5, **HALF}),
    ("EfficientNet", {"size": 64, "crop_size": 51, "do_center_crop": True, "include_top": False}),
    ("EfficientNet", {"size": 64, "resample": 0, "do_normalize": False}),
    ("Gemma3", {"size": 64, "do_pan_and_scan": None, "image_seq_length": 256}),
    ("GroundingDino", {"size": SIDES, "do_center_crop": True, "crop_size": 50}),
    ("Llava", {"size": 64, "crop_size": 64}),
    ("Mask2Former", {"size": 80, "max_size": 133}),
    ("Mask2Former", {"size": BOX, "pad_size": 140, "num_labels": 150, "ignore_index": 255}),
    ("Mask2Former", {"size": SIDES, "size_divisor": 0}),
    ("MobileNetV2", {"size": 64, "crop_size": 57}),
    ("MobileViT", {"size": 72, "crop_size": 64, "do_normalize": True}),
    ("MobileViT", {"size": 72, "crop_size": 64, "do_flip_channel_order": False}),
    ("OwlViT", {"size": [64, 48], "rescale": False, "do_normalize": False}),
    ("Pixtral", {"size": {"longest_edge": 150}, "patch_size": 14}),
    ("Pixtral", {"size": BOX, "patch_size": {"height": 16, "width": 16}}),
    ("RTDetr", {"size": {"max_height": 70, "max_width": 100}, "do_pad": True, "pad_size": BOX}),
    ("Sam", {"size": {"longest_edge": 104}, "pad_size": 104}),
    ("Sam2", {"size": 64, "default_to_square": True}),
    ("Segformer", {"size": 64, "reduce_labels": True}),
    ("Siglip", {"size": 64}),
    ("Swin2SR", {"do_pad": False}),
    ("Yolos", {"size": SIDES}),
    ("Yolos", {"size": 80}),
]
TIMM = [
    {},
    {"input_size": [3, 64, 64], "crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.2, 0.3, 0.4]},
    {"input_size": [3, 64, 64], "crop_pct": 1.15, "interpolation": "bilinear"},
    {"input_size": [3, 48, 64], "crop_mode": "squash", "interpolation": "lanczos"},
    {"input_size": [3, 64, 64], "crop_mode": "border", "crop_pct": 0.9},
    {"input_size": [1, 28, 28], "mean": [0.13], "std": [0.3], "interpolation": "nearest"},
]


def save_pictures(folder, shapes=PICTURES):
    for name, shape in shapes.items():
        noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        Image.fromarray(noise).save(folder / f"{name}.png", compress_level=0)
    return [folder / f"{name}.png" for name in shapes]


def summary(values):
    """Return the shape, and a sum of scattered values that is as far off as a typical one."""
    steps = np.arange(4096)
    total = values.ravel()[steps * 1_000_003 % values.size] @ np.sin(steps) / 45
    return [*values.shape, round(float(total), 6)]


def prepared(path, config, convention):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "alpha is dropped")
        return tt.prepare(path, config=config, convention=convention)


def cases():
    defaults = [(name, {}) for name in PROCESSORS if name != "Swin2SR"]
    for name, keys in defaults + VARIATIONS:
        for convention in (None, "pillow")[: 1 + PROCESSORS[name].has_pillow]:
            yield {"image_processor_type": f"{name}ImageProcessor", **keys}, convention
    for keys in TIMM:
        yield {"architecture": "resnet18", "pretrained_cfg": keys}, None


def reference(folder, convention):
    """Return the library's own function from a picture's path to the model's input."""
    import timm.data
    from transformers import AutoImageProcessor
    from transformers.image_utils import load_image

    if (folder / "preprocessor_config.json").exists():
        backend = "pil" if convention else "torchvision"
        processor = AutoImageProcessor.from_pretrained(folder, backend=backend)
        return lambda path: np.asarray(processor(load_image(str(path)))["pixel_values"][0])
    keys = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    config = timm.data.resolve_data_config(pretrained_cfg={"tag": "", **keys})
    mode = "RGB" if config["input_size"][0] == 3 else "L"
    return lambda path: timm.data.create_transform(**config)(Image.open(path).convert(mode)).numpy()


def compare(folder, convention, paths, label):
    """Return the summaries of the library's results, and whether ours are the same."""
    theirs, summaries, agrees = reference(folder, convention), [], True
    for path in paths:
        expected, ours = theirs(path), prepared(path, folder, convention)
        error = np.abs(ours - expected).max() if ours.shape == expected.shape else np.inf
        if not error <= TOLERANCE:
            print(f"{label} {convention} {path.stem}: {ours.shape}, {expected.shape}, {error:g}")
            agrees = False
        summaries.append(summary(expected))
    return summaries, agrees


def check_model_types():
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    for model, name in MODEL_TYPES.items():
        assert IMAGE_PROCESSOR_MAPPING_NAMES[model]["torchvision"] == f"{name}ImageProcessor", model


def main(models):
    check_model_types()
    rows, failures = [], []
    with tempfile.TemporaryDirectory() as scratch:
        paths = save_pictures(Path(scratch))
        sides = np.random.default_rng(1).integers(30, 260, (16, 2))
        others = save_pictures(Path(scratch), {f"{h}x{w}": (h, w, 3) for h, w in sides})
        for number, (config, convention) in enumerate(cases()):
            (folder := Path(scratch, str(number))).mkdir()
            name = "config.json" if "architecture" in config else "preprocessor_config.json"
            (folder / name).write_text(json.dumps(config))
            # The defaults' results are large, and their variations have the same rules.
            more = others if len(config) > 1 and not convention else []
            summaries, agrees = compare(folder, convention, paths + more, config)
            rows.append(json.dumps([config, convention, summaries[: len(paths)]]) + "\n")
            failures += [] if agrees else [config]
        for model, convention in itertools.product(models, (None, "pillow")):
            failures += [] if compare(Path(model), convention, paths, model)[1] else [model]
    STORED.write_text("".join(rows))
    print(f"{len(rows)} configs and {len(models)} models; these differ: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
