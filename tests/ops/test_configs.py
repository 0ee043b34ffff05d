"""`prepare --config`. The stored results are transformers' and timm's, from `config_results.py`."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tensortool as tt
from tensortool.errors import OptionError
from tests.ops import config_results
from tests.support.vision import MEAN, STD, picture

ROWS = [json.loads(line) for line in config_results.STORED.read_text().splitlines()]
# Those with small results, in the default back end.
VARIED = [config for config, convention, _ in ROWS if len(config) > 1 and not convention]
DETR = {"image_processor_type": "DetrImageProcessor", "size": 40, "max_size": 50}
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 27}


def name_of(config):
    return config.get("image_processor_type", "timm").removesuffix("ImageProcessor")


def save(config, name="preprocessor_config.json", encoding="utf-8"):
    Path("model").mkdir(exist_ok=True)
    text = json.dumps(config, indent=2)
    (path := Path("model", name)).write_text(text, encoding, newline="\r\n")
    return path


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return config_results.save_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(autouse=True)
def photograph(cli):
    picture("RGB").save("in.png")


def test_every_case_is_stored():
    assert [tuple(row[:2]) for row in ROWS] == list(config_results.cases())


@pytest.mark.parametrize(
    ("config", "convention", "stored"), ROWS, ids=[name_of(row[0]) for row in ROWS]
)
def test_the_result_is_the_librarys(pictures, config, convention, stored):
    path = save(config)
    for source, expected in zip(pictures, stored, strict=True):
        ours = config_results.summary(config_results.prepared(source, path, convention))
        assert ours == pytest.approx(expected, abs=config_results.TOLERANCE, rel=0)


@pytest.mark.parametrize("config", VARIED, ids=name_of)
def test_the_printed_flags_give_the_same_bits(cli, config):
    result = cli(f"prepare in.png --config {save(config).as_posix()} --verbose")
    (flags,) = re.findall("the equal flags: (.*)", result.stderr)
    assert (result.status, result.stdout) == cli(f"prepare in.png {flags}")[:2]
    assert result.status == 0


@pytest.mark.parametrize(
    "files",
    [
        {"processor_config.json": {"image_processor": CLIP}, "preprocessor_config.json": DETR},
        {"processor_config.json": {"patch_size": 14}, "preprocessor_config.json": CLIP},
        {"preprocessor_config.json": CLIP | {"image_processor_type": "CLIPImageProcessorFast"}},
        {
            "preprocessor_config.json": {"feature_extractor_type": "CLIPFeatureExtractor"}
            | {"size": 32, "crop_size": 27}
        },
        {
            "preprocessor_config.json": {"size": 32, "crop_size": 27},
            "config.json": {"model_type": "clip"},
        },
    ],
)
def test_a_folder_is_read_as_transformers_reads_it(files):
    expected = tt.prepare("in.png", config=save(CLIP, "other.json"))
    for name, config in files.items():
        save(config, name)
    assert np.array_equal(tt.prepare("in.png", config="model"), expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_may_be_in_any_unicode(encoding):
    assert tt.prepare("in.png", config=save(CLIP, encoding=encoding)).shape == (3, 27, 27)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"image_processor_type": "Owlv2ImageProcessor"}, "processor Owlv2ImageProcessor cannot"),
        ({"image_processor_type": "Swin2SRImageProcessor"}, "do_pad is true.*Swin2SR"),
        ({"image_processor_type": "LlavaImageProcessor", "do_pad": True}, "do_pad is true"),
        ({"image_processor_type": "Gemma3ImageProcessor", "do_pan_and_scan": True}, "do_pan_and"),
        ({"image_processor_type": "DonutImageProcessor", "resample": 0}, "resample is 0"),
        (CLIP | {"do_sharpen": True}, "do_sharpen is true, and that key is not known"),
        (CLIP | {"auto_map": {"AutoImageProcessor": "mine.Mine"}}, "auto_map .* own code"),
        (CLIP | {"resample": 5}, "resample is 5"),
        (CLIP | {"size": {"longest_edge": 9}}, "size is"),
        (CLIP | {"size": "224"}, "not a size"),
        (CLIP | {"do_resize": "false"}, "not true or false"),
        (CLIP | {"image_mean": [1, 2]}, "image_mean is"),
        ({"size": 224}, "no image_processor_type, and no config.json"),
        ({"model_type": "vit", "image_size": 224}, "holds no config"),
        ([1], "holds no config"),
        ({"pretrained_cfg": {"interpolation": "random"}}, "interpolation is"),
        ({"pretrained_cfg": {"input_size": [3, 20, 30]}}, "crop_mode is"),
        ({"pretrained_cfg": {}, "model_args": {"img_size": 96}}, "model_args is"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(config, cause):
    with pytest.raises(OptionError, match=f"preprocessor_config.json: .*{cause}"):
        tt.prepare("in.png", config=save(config))


def test_a_config_that_cannot_be_read_names_the_cause(cli):
    assert "not JSON" in cli("prepare in.png --config in.png -o x.npy").stderr
    assert "on this machine" in cli("prepare in.png --config owner/name -o x.npy").stderr
    assert not Path("x.npy").exists()


@pytest.mark.parametrize(
    ("given", "equal"),
    [
        ({"size": 20}, {"mean": MEAN, "std": STD}),
        ({"long_side": 62, "std": 2}, {"short_side": 40, "mean": MEAN}),
        (
            {"pad": 64},
            {"size": (36, 50), "pad_at": "top-left", "fill": "mean", "mean": MEAN, "std": STD},
        ),
        ({"color": "bgr"}, {"size": (36, 50), "mean": MEAN[::-1], "std": STD[::-1]}),
        ({"dtype": "uint8", "pad": 64}, {"size": (36, 50), "pad_at": "top-left"}),
    ],
)
def test_other_options_override(given, equal):
    ours = tt.prepare("in.png", config=save(DETR), **given)
    np.testing.assert_array_equal(ours, tt.prepare("in.png", **given, **equal), strict=True)


def test_a_mask_gets_only_the_geometry():
    mask = np.arange(45 * 62, dtype=np.uint8).reshape(45, 62) // 64
    ours = tt.prepare(mask, config=save(CLIP), labels=True)
    expected = tt.prepare(mask, short_side=32, crop=27, crop_rounding="down", labels=True)
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize(
    ("x", "note"), [(picture("RGBA"), "alpha is dropped"), (picture("F"), "8-bit pictures")]
)
def test_a_picture_that_the_library_may_treat_otherwise_gets_a_note(x, note):
    with pytest.warns(UserWarning, match=note):
        tt.prepare(x, config=save(CLIP))


@pytest.mark.parametrize(
    ("config", "scale", "offset"),
    [
        (CLIP | {"size": 45, "crop_size": 50}, [1, 1], [2, -6]),
        (
            {"image_processor_type": "DonutImageProcessor", "size": [40, 60]},
            [29 / 45, 40 / 62],
            [15, 0],
        ),
    ],
)
def test_the_report_places_the_picture(cli, config, scale, offset):
    save(config)
    assert cli("prepare in.png --config model --report r.jsonl -o x.npy").status == 0
    placed = json.loads(Path("r.jsonl").read_text())
    assert (placed["scale"], placed["offset"]) == (pytest.approx(scale), offset)


@pytest.mark.parametrize("output", ["--format npy -o", "-o x.npy --report"])
@pytest.mark.parametrize("inputs", ["in.png", "in.png in.png"])
def test_the_config_is_never_replaced(cli, inputs, output):
    before = (path := save(CLIP)).read_bytes()
    assert cli(f"prepare {inputs} --config model {output} {path.as_posix()}").status != 0
    assert path.read_bytes() == before


def test_a_newer_config_outdates_the_outputs(cli):
    line = "prepare in.png --config model --skip-existing -o out/"
    for std in (1, 2):
        path = save(CLIP | {"image_std": std})
        assert cli(line).status == 0
        assert np.array_equal(np.load("out/in.npy"), tt.prepare("in.png", config=path))
        os.utime("in.png", (1, 1))
        os.utime("out/in.npy", (2, 2))
