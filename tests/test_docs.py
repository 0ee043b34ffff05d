"""The manual's examples run, and give what it says they give."""

import csv
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.processes import shell
from tests.support import oracle

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def check_photographs(_output):
    photo, mask = (Image.open(f"small/{kind}/lake/dusk.png") for kind in ("photos", "masks"))
    original = Image.open("samples/mask.png")
    assert photo.size == mask.size == (170, 128)
    assert mask.getpalette() == original.getpalette()
    expected = oracle.interpolate(np.asarray(original), (0, 1), (128, 170), mode="nearest-exact")
    assert np.array_equal(mask, expected)


def check_heat_map(_output):
    heat = Image.open("heat.png").convert("L")
    assert heat.size == (224, 224)
    assert heat.getpixel((112, 112)) > heat.getpixel((60, 60)) > heat.getpixel((0, 0))


def check_volume(_output):
    volume = np.load("samples/volume.npy")
    expected = oracle.interpolate(volume, (0, 1, 2), scale_factor=(2.5, 1, 1), mode="linear")
    oracle.assert_resized(np.load("isotropic.npy"), expected, volume, "linear")


def check_peaks(_output):
    _header, *rows = csv.reader(Path("peaks.csv").read_text().splitlines())
    values, indices = oracle.adaptive_max_pool(np.load("raster.npy"), (2, 3), (2, 3))
    assert np.array_equal(np.load("maxima.npy"), values)
    assert [int(row[-2]) * 800 + int(row[-1]) for row in rows] == indices.ravel().tolist()


def check_unpooled(_output):
    pooled = oracle.adaptive_max_pool(np.load("samples/features.npy"), (2, 3), (7, 7))
    assert np.array_equal(np.load("sparse.npy"), oracle.max_unpool(*pooled, (2, 3), (30, 40)))


def check_spectrogram(_output):
    mel = np.load("mel.npy")
    expected = oracle.interpolate(mel, (1,), 512, mode="linear", antialias=True)
    oracle.assert_resized(np.load("fixed.npy"), expected, mel, "linear")


def check_identified(output):
    assert "--size 88,117 --mode bicubic --convention pillow" in output


RECIPES = zip(
    code((ROOT / "docs" / "recipes.md").read_text(), "sh"),
    [
        *(check_photographs, check_heat_map, check_volume, check_peaks),
        *(check_unpooled, check_spectrogram, check_identified),
    ],
    strict=True,
)


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    ("script", "check"), list(RECIPES), ids=lambda x: getattr(x, "__name__", "")
)
def test_recipes(script, check):
    result = shell(f'python() {{ {shlex.quote(sys.executable)} "$@"; }}\n{script}')
    assert result.returncode == 0, result.stderr
    check(result.stdout.decode())


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page):
    (example,) = code((ROOT / page).read_text(), "python")
    names = {}
    exec(example, names)
    assert names["large"].shape == (1, 3, 480, 640)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []
