"""The manual's examples run, and give what it says they give.

A page's `sh`, `console` and `python` blocks run in order, in one folder that holds the samples.
What needs a network, a GPU or minutes is in a `bash` block instead.
"""

import csv
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import safetensors.numpy
from PIL import Image

from tests.cli.processes import shell
from tests.support import oracle

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def check_tour():
    picture = np.asarray(Image.open("samples/picture.png"))
    expected = oracle.interpolate(picture, (0, 1), (480, 640), mode="bicubic")
    assert np.array_equal(Image.open("large.png"), expected)
    heat = np.asarray(Image.open("heat.png").convert("L"))
    assert heat.shape == (224, 224)
    assert heat[46, 68] > heat[92, 146] > heat[200, 20]  # the balloon, the sun and the forest
    values, indices = oracle.adaptive_max_pool(np.load("samples/features.npy"), (2, 3), (7, 7))
    assert np.array_equal(np.load("pooled.npy"), values)
    assert np.array_equal(np.load("where.npy"), indices)


def check_thumbnails():
    picture, mask = Image.open("samples/picture.png"), Image.open("samples/mask.png")
    small, small_mask = Image.open("small.png"), Image.open("small-mask.png")
    assert small.size == small_mask.size == (100, 75)
    assert abs(np.asarray(small, int) - picture.resize(small.size, Image.LANCZOS)).max() <= 2
    assert small_mask.getpalette() == mask.getpalette()
    assert np.mean(np.equal(small_mask, mask.resize(small.size, Image.NEAREST))) > 0.97


def check_photographs():
    photo, mask = Image.open("small/photos/lake/dusk.jpg"), Image.open("small/masks/lake/dusk.png")
    original = Image.open("samples/masks/lake/dusk.png")
    assert photo.size == mask.size == (227, 128)
    assert mask.getpalette() == original.getpalette()
    expected = oracle.interpolate(np.asarray(original), (0, 1), (128, 227), mode="nearest-exact")
    assert np.mean(np.asarray(mask) == expected) > 0.99  # a vote differs only at the edges


def check_batch():
    photo = np.asarray(Image.open("samples/photos/lake/dusk.jpg"))
    resized = oracle.interpolate(photo, (0, 1), (224, 224), mode="bilinear", antialias=True)
    expected = (resized / 255 - 0.5) / 0.5
    batch = np.load("batch.npy")
    assert batch.shape == (3, 3, 224, 224)
    np.testing.assert_allclose(batch[0], expected.transpose(2, 0, 1), atol=1e-6)


def check_letterbox():
    lines = map(json.loads, Path("placed.jsonl").read_text().splitlines())
    (dusk,) = (line for line in lines if line["input"].endswith("dusk.jpg"))
    assert (dusk["scale"], dusk["offset"]) == ([2, 2], [140, 0])
    is_border = np.isclose(np.load("inputs/lake/dusk.npy"), 114 / 255).all(axis=(0, 2))
    assert is_border.tolist() == [True] * 140 + [False] * 360 + [True] * 140


def check_overlay():
    seen, photo = (
        np.asarray(Image.open(name), int) for name in ("seen.png", "samples/picture.png")
    )
    heat = 2 * seen - photo
    assert heat[50, 98].argmax() == 0  # red on the balloon
    assert np.ptp(heat[200:, :], axis=(0, 1)).max() <= 2  # one colour over the whole foreground


def check_predicted_mask():
    predicted, truth = Image.open("predicted.png"), Image.open("samples/mask.png")
    assert predicted.getpalette() == truth.getpalette()
    assert np.mean(np.equal(predicted, truth)) > 0.95


def check_predictions():
    for name in ("lake/dusk", "lake/shore", "sky/balloon"):
        back, truth = Image.open(f"back/{name}.png"), Image.open(f"samples/masks/{name}.png")
        assert np.mean(np.equal(back, truth)) > 0.95
    is_heated = np.not_equal(Image.open("seen.png"), Image.open("samples/picture.png")).any(axis=2)
    assert np.argwhere(is_heated)[[0, -1]].tolist() == [[15, 54], [224, 264]]


def check_embeddings():
    tokens = safetensors.numpy.load_file("samples/model.safetensors")["pos_embed"]
    grid = tokens[:, 1:].reshape(1, 14, 14, 16)
    expected = oracle.interpolate(grid, (1, 2), (24, 24), mode="bicubic", antialias=True)
    oracle.assert_resized(np.load("pos_embed.npy"), expected.reshape(1, 576, 16), grid, "bicubic")


def check_scan():
    ct, organs, back = (nibabel.load(f"{name}.nii.gz") for name in ("ct-1mm", "organs-1mm", "back"))
    assert ct.header.get_zooms() == (1, 1, 1)
    assert np.array_equal(ct.affine, organs.affine)
    lungs = np.asarray(ct.dataobj)[np.asarray(organs.dataobj) == 4]
    assert np.median(lungs) == pytest.approx(-820, abs=10)
    original = nibabel.load("samples/organs.nii.gz")
    assert np.array_equal(back.affine, original.affine)
    assert np.mean(np.equal(back.dataobj, original.dataobj)) > 0.99


def check_volume():
    volume = np.load("samples/volume.npy")
    expected = oracle.interpolate(volume, (0, 1, 2), scale_factor=(2.5, 1, 1), mode="linear")
    oracle.assert_resized(np.load("isotropic.npy"), expected, volume, "linear")


def check_raster():
    with rasterio.open("samples/dem.tif") as fine, rasterio.open("dem-90m.tif") as coarse:
        assert (coarse.res, coarse.bounds, coarse.crs) == ((90, 90), fine.bounds, fine.crs)
        expected = fine.read(1, masked=True).reshape(60, 3, 80, 3).mean(axis=(1, 3))
        heights = coarse.read(1, masked=True)
    assert np.array_equal(heights.mask, expected.mask)
    assert abs(heights - expected).max() <= 0.5


def check_cog():
    with rasterio.open("samples/dem.tif") as source, rasterio.open("cog.tif") as cog:
        assert (cog.bounds, cog.overviews(1)) == (source.bounds, [2, 4])
        assert np.array_equal(cog.read(), source.read())


def check_spectrogram():
    mel = np.load("mel.npy")
    expected = oracle.interpolate(mel, (1,), 512, mode="linear", antialias=True)
    oracle.assert_resized(np.load("fixed.npy"), expected, mel, "linear")


def check_unpooled():
    pooled = oracle.adaptive_max_pool(np.load("samples/features.npy"), (2, 3), (7, 7))
    assert np.array_equal(np.load("sparse.npy"), oracle.max_unpool(*pooled, (2, 3), (30, 40)))
    with open("both.npys", "rb") as stream:
        assert np.load(stream).shape == np.load(stream).shape == (1, 8, 60, 80)


def check_trees():
    assert Image.open("listed/samples/photos/sky/balloon.png").size == (224, 224)
    pooled = oracle.adaptive_max_pool(
        np.asarray(Image.open("samples/photos/lake/dusk.jpg")), (0, 1), (7, 7)
    )
    expected = oracle.max_unpool(*pooled, (0, 1), (180, 320))
    assert np.array_equal(np.load("restored/lake/dusk.npy"), expected)


def check_peaks():
    _header, *rows = csv.reader(Path("peaks.csv").read_text().splitlines())
    values, indices = oracle.adaptive_max_pool(np.load("raster.npy"), (2, 3), (2, 3))
    assert np.array_equal(np.load("maxima.npy"), values)
    assert [int(row[-2]) * 800 + int(row[-1]) for row in rows] == indices.ravel().tolist()


def check_slices():
    first = np.load("samples/volume.npy")[0, 4:-4, 4:-4]
    assert np.array_equal(np.load("first.npy"), first.repeat(2, 0).repeat(2, 1))
    blue = np.asarray(Image.open("samples/picture.png"))[..., 2]
    assert np.array_equal(np.load("bgr.npy")[0, ::2, ::2], blue)


CHECKS = {
    "README.md": [check_tour, check_thumbnails, check_raster, check_cog, check_batch],
    "docs/resize.md": [check_thumbnails],
    "docs/models.md": [
        *(check_photographs, check_batch, check_letterbox),
        *(check_overlay, check_predicted_mask, check_embeddings),
    ],
    "docs/predictions.md": [check_predictions],
    "docs/volumes-and-rasters.md": [check_scan, check_volume, check_raster, check_spectrogram],
    "docs/batches.md": [check_unpooled, check_trees, check_peaks],
    "docs/axes.md": [check_slices],
    # These show their output or assert their results.
    "docs/pyramids.md": [],
    **{f"docs/{name}.md": [] for name in ("conventions", "formats", "install", "python")},
}


def run(script):
    return shell(f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\n{script}')


def check_session(session):
    """Run the command after `$`, and compare its output with the rest, where `...` is any text."""
    command, shown = re.fullmatch(r"\$ (.*?[^|])\n(.*)", session, re.DOTALL).groups()
    result = run(command)
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\s", shown)))
    assert re.fullmatch(pattern, result.stdout.decode(), re.DOTALL), result


@pytest.mark.parametrize("page", CHECKS)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text("utf-8"), {}
    examples = re.findall(r"```(sh|console|python)\n(?!python3 -m venv)(.*?)```", text, re.DOTALL)
    assert examples
    for language, example in examples:
        if language == "python":
            exec(example, names)
        elif language == "console":
            check_session(example)
        else:
            result = run(example)
            assert result.returncode == 0, result.stderr
    for check in CHECKS[page]:
        check()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
