"""`resize --undo`: predictions go back to their pictures by the report of `prepare`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SHAPES = {"wide": (180, 320), "tall": (301, 170), "deep/wide": (97, 131)}
LETTERBOX = "--long-side 96 --pad 96"
FRAMINGS = [
    LETTERBOX,
    "--fit 64,128 --pad 64,128 --pad-at top-left",
    "--fit 90,90 --pad 90 --pad-to-multiple 32 --convention opencv --mode nearest",
    "--size 70,110",
    "--long-side 400 --pad 400,416 --align-corners",
]


def blob(shape):
    """An ellipse that is off centre, so that a flip, a turn or a shift shows."""
    y, x = np.mgrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    return (((y - 0.4) / 0.3) ** 2 + ((x - 0.6) / 0.35) ** 2 < 1).astype(np.uint8)


def iou(first, second):
    assert first.shape == second.shape
    return np.logical_and(first, second).sum() / np.logical_or(first, second).sum()


def assert_back(folder="back"):
    assert len(list(Path(folder).rglob("*.npy"))) == len(SHAPES)
    for name, shape in SHAPES.items():
        assert iou(np.load(f"{folder}/{name}.npy"), blob(shape)) > 0.9


def lines():
    return [json.loads(line) for line in Path("placed.jsonl").read_text().splitlines()]


def rewrite(records):
    Path("placed.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


def as_version_1_1():
    later = ("source_size", "model_size", "is_transposed", "padding")
    rewrite([{k: v for k, v in line.items() if k not in later} for line in lines()])


@pytest.fixture
def run(cli):
    """Write the masks, and give a function that runs a command which must succeed."""
    os.makedirs("masks/deep")
    for name, shape in SHAPES.items():
        Image.fromarray(blob(shape)).save(f"masks/{name}.png")

    def succeeding(words):
        result = cli(words.replace("prepare", "prepare --report placed.jsonl"))
        assert result.status == 0, result.stderr
        return result

    return succeeding


@pytest.fixture
def refusal(cli):
    def refused(words):
        result = cli(f"resize {words} --undo placed.jsonl -o back/")
        assert result.status != 0
        assert not list(Path("back").rglob("*.*"))
        return result.stderr

    return refused


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("inputs", ["inputs/", "batch.npy"])
def test_a_mask_goes_there_and_back(run, framing, inputs):
    run(f"prepare masks/ -r --labels {framing} --fill 9 -o {inputs}".replace("110 --fill 9", "110"))
    run(f"resize {inputs} -r --undo placed.jsonl -o back/")
    assert_back()
    assert all(np.load(path).max() == 1 for path in Path("back").rglob("*.npy"))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("layout", ["CHW", "HWC", "NCHW", "CWH", "WHC"])
def test_any_layout_of_the_input(run, layout, is_old):
    run(f"prepare masks/ -r --fit 64,96 --pad 64,96 --output-layout {layout} -o inputs/")
    if is_old:
        as_version_1_1()
    run("resize inputs/ -r --undo placed.jsonl --slice C=0 -o back/")
    for name, shape in SHAPES.items():
        assert iou(np.load(f"back/{name}.npy").squeeze() > 0.5 / 255, blob(shape)) > 0.9


@pytest.mark.parametrize(("axis", "given"), [(1, 1), (1, "C"), (3, -1), (3, 3), (3, "C")])
def test_a_batch_of_coarse_scores(run, axis, given):
    run("prepare masks/ -r --labels --long-side 192 --pad 192 -o batch.npy")
    share = np.load("batch.npy").reshape(3, 48, 4, 48, 4).mean(axis=(2, 4), dtype=np.float32)
    np.save("scores.npy", np.stack([1 - share, share, *[0 * share] * 5], axis))
    run(f"resize scores.npy --undo placed.jsonl --argmax {given} -o back")
    assert_back()


def test_no_padding_is_blended_in(run):
    run(f"prepare masks/ -r {LETTERBOX} --std 1000 --fill 255 --color gray -o inputs/")
    run("resize inputs/ -r --undo placed.jsonl --mode bicubic -o back/")
    assert np.load("back/wide.npy").max() < 2 / 255 / 1000


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "size",
    ["--size 392 --align-corners", "--size 392 --align-corners --no-antialias", "--size 97,300"],
)
def test_no_strip_of_padding_comes_back(run, size, is_old):
    np.save("white.npy", np.ones((79, 131), np.float32))
    run(f"prepare white.npy {size} --pad 401 -o x.npy")
    if is_old:
        as_version_1_1()
    run("resize x.npy --undo placed.jsonl -o back.npy")
    np.testing.assert_allclose(np.load("back.npy"), np.ones((3, 79, 131)), rtol=1e-6)


def test_a_turned_and_drafted_photograph(run):
    upright, exif = blob((900, 640)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright) * 255).save("photo.jpg", exif=exif)
    run("prepare photo.jpg --long-side 96 --pad 96 --draft --color gray --dtype uint8 -o x.npy")
    run("resize x.npy --undo placed.jsonl --no-labels -o y.npy")
    assert iou(np.load("y.npy")[0] > 127, upright) > 0.95


def test_what_was_cropped_away(run):
    run("prepare masks/wide.png --short-side 90 --crop 90 -o x.npy")
    is_seen = (np.arange(320) >= 70) & (np.arange(320) < 250)
    for dtype, options, beyond in [
        (np.float32, "", np.nan),
        (np.float32, "--fill -1", -1),
        (np.uint8, "", 0),
        (np.uint8, "--fill 255", 255),
        (np.uint8, "--nodata 7", 7),
    ]:
        np.save("heat.npy", np.ones((9, 9), dtype))
        run(f"resize heat.npy --undo placed.jsonl {options} -o back.npy")
        expected = np.broadcast_to(np.where(is_seen, 1, beyond), (180, 320))
        np.testing.assert_allclose(np.load("back.npy"), expected, rtol=1e-6)


@pytest.mark.parametrize("framing", ["--scale-factor 0.13", "--size 20 --convention tensorflow-1"])
def test_a_shifted_filter_crops_nothing(run, framing):
    run(f"prepare masks/tall.png {framing} -o x.npy")
    run("resize x.npy --undo placed.jsonl -o back.npy")
    assert np.isfinite(np.load("back.npy")).all()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_heat_lies_on_the_part_that_the_model_saw(run, dtype):
    run("prepare masks/ -r --short-side 90 --crop 90 -o batch.npy")
    heat = np.zeros((3, 9, 9), dtype)
    heat[:, 2, 1] = 255
    np.save("heat.npy", heat)
    drawing = "--no-labels --colormap gray --overlay masks/ --format png"
    run(f"resize heat.npy --undo placed.jsonl {drawing} -o back/")
    seen = np.asarray(Image.open("back/wide.png"), int)[..., 0]
    assert np.abs(np.argwhere(seen == seen.max()).mean(axis=0) - (49.5, 99.5)).max() < 1
    assert np.array_equal(seen[:, 250:], blob((180, 320))[:, 250:])


@pytest.mark.parametrize("inputs", ["inputs/", "batch.npy"])
def test_failed_and_resumed_lines(cli, run, inputs):
    words = f"prepare masks/ -r --labels {LETTERBOX} --skip-existing -o {inputs}"
    Path("masks/broken.png").write_bytes(b"no picture")
    assert cli(words, "--report", "placed.jsonl").status == 1
    run(f"resize {inputs} -r --undo placed.jsonl -o back/")
    assert_back()
    os.remove("masks/broken.png")
    run(words)
    assert {line["status"] for line in lines()} == {"skipped"}
    run(f"resize {inputs} -r --undo placed.jsonl -o again/")
    assert_back("again")


def test_a_line_that_version_1_1_skipped_has_no_placement(run, refusal):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o inputs/")
    whole = lines()
    skipped = {key: whole[0][key] for key in ("input", "output")} | {"status": "skipped"}
    rewrite([skipped, *whole[1:]])
    assert "again with --skip-existing" in refusal("inputs/ -r")
    rewrite([*whole, skipped])
    run("resize inputs/ -r --undo placed.jsonl -o back/")
    assert_back()


@pytest.mark.parametrize("inputs", ["inputs/", "batch.npy"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_from_windows(run, inputs, encoding):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o {inputs}")
    records = [
        line | {key: "D:\\é\\" + line[key].replace("/", "\\") for key in ("input", "output")}
        for line in reversed(lines())
    ]
    text = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in records)
    Path("placed.jsonl").write_bytes(text.encode(encoding))
    run(f"resize {inputs} -r --undo placed.jsonl -o back/")
    assert_back()


def test_files_that_are_named_after_the_rows_of_a_batch(run):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o predicted/")
    run(f"prepare masks/ -r {LETTERBOX} -o batch.npy")
    run("resize predicted/ -r --undo placed.jsonl -o back/")
    assert_back()
    for one in ("deep/wide", "wide"):
        run(f"resize predicted/{one}.npy --undo placed.jsonl -o one.npy")
        assert np.load("one.npy").shape == SHAPES[one]


def test_names_stay_inside_the_output(run, tmp_path):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o batch.npy")
    names = ["../up.png", f"{tmp_path}/whole.png", "a\\..\\..\\b.png"]
    rewrite([line | {"input": name} for line, name in zip(lines(), names, strict=True)])
    run("resize batch.npy --undo placed.jsonl -o far/back/")
    made = set(tmp_path.rglob("*.npy")) - {tmp_path / "batch.npy"}
    assert len(made) == 3
    assert all(path.is_relative_to(tmp_path / "far/back") for path in made)


def test_predictions_of_other_inputs_are_refused(run, refusal):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o inputs/")
    np.save("inputs/other.npy", np.zeros((8, 8)))
    assert "no picture that is named like inputs/other.npy" in refusal("inputs/ -r").replace(
        "\\", "/"
    )
    rewrite([*lines(), {"input": "other.jpg", "output": "inputs/other.npy", "status": "failed"}])
    assert "other.jpg failed" in refusal("inputs/ -r")
    rewrite([*lines(), lines()[0] | {"offset": [0, 0]}])
    assert "two places" in refusal("inputs/ -r --exclude other.npy")


def test_another_batch_is_refused(run, refusal):
    run(f"prepare masks/ -r {LETTERBOX} -o batch.npy")
    np.save("short.npy", np.load("batch.npy")[:2])
    assert "has 3 rows, but short.npy has shape (2, 3, 96, 96)" in refusal("short.npy")
    assert "axis 0 has the batch's rows" in refusal("batch.npy --argmax 0")
    os.link("batch.npy", "tall.npy")
    assert "may be a batch of 3" in refusal("tall.npy")
    first, *others = lines()
    rewrite([first, *others, first | {"input": "else.png"}])
    assert "gives row 0 to both" in refusal("batch.npy")
    rewrite([first | {"row": 3}, *others])
    assert "no line for row 0" in refusal("batch.npy")
    rewrite([first | {"input": "masks/tall.jpg"}, *others])
    assert "would both be written" in refusal("batch.npy")
    rewrite([first | {"input": others[0]["input"]}, *others])
    assert "would both be written" in refusal("batch.npy")


def test_a_picture_that_a_directory_has_no_prediction_for_fails(cli, run):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o inputs/")
    undo = "resize --undo placed.jsonl --overwrite -o back/"
    for part in ("inputs/", "inputs/ -r --exclude tall.npy", "inputs/wide.npy inputs/tall.npy"):
        assert "prediction" not in run(f"{undo} {part}").stderr
    os.remove("inputs/tall.npy")
    for whole in ("inputs/ -r", "inputs/ -r --include *.npy"):
        result = cli(f"{undo} {whole} --report log")
        assert (result.status, "2 files written" in result.stderr) == (1, True)
        assert "tall.png: it is in the report, but has no prediction" in result.stderr
        assert Path("log").read_text().count('"failed"') == 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-20], "line 3 is not JSON"),
        (lambda text: "", "no picture's placement"),
        (lambda text: text.replace('"scale"', '"other"'), "line 1 has no 'scale'"),
        (lambda text: text.replace('"scale": [', '"scale": [-'), "line 1 is not as prepare"),
        (lambda text: text.replace('"offset": [', '"offset": [1e999, '), "line 1 is not as"),
        (lambda text: text.replace('"padding": [[', '"padding": [[999'), "line 1 is not as"),
        (lambda text: f"[{text.splitlines()[0]}]", "line 1 is not as prepare"),
    ],
)
def test_a_damaged_report_is_refused(run, refusal, spoil, cause):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o inputs/")
    Path("placed.jsonl").write_text(spoil(Path("placed.jsonl").read_text()))
    assert cause in refusal("inputs/ -r")


def test_the_report_is_an_input(run, refusal):
    run(f"prepare masks/ -r --labels {LETTERBOX} -o batch.npy")
    before = lines()
    assert "one of the job's inputs" in refusal("batch.npy --report placed.jsonl")
    assert lines() == before
