import cmap
import numpy as np
import pytest

from tensortool.errors import FormatError, OptionError, ShapeError
from tests.formats.files import assert_same, load, named, noise, save

RAMP = np.array([[-2, 0, 3, 8]], np.float32)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.png", {"normalize": "minmax"}, np.array([[0, 51, 128, 255]], "uint8")),
        ("a.npy", {"normalize": (0, 5)}, np.array([[0, 0, 153, 255]], "uint8")),
        ("a.png", {"normalize": (5, 0)}, np.array([[255, 255, 102, 0]], "uint8")),
        ("a.png", {"normalize": (0, 5), "dtype": "uint16"}, np.array([[0, 0, 39321, 65535]], "u2")),
        ("a.pfm", {"normalize": "minmax"}, np.array([[0, 0.2, 0.5, 1]], "float32")),
    ],
)
def test_normalize(name, options, expected, tmp_path):
    save(tmp_path / name, RAMP, **options)
    assert_same(load(tmp_path / name)[0], expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.nan, -np.inf, 1, 3, np.inf], [0, 0, 0, 255, 255]),
        ([7.0, 7.0], [0, 0]),
        ([np.nan], [0]),
        ([-1.7e308, 1.7e308], [0, 255]),
    ],
)
def test_minmax_of_awkward_values(values, expected, tmp_path):
    notes = save(tmp_path / "a.png", np.array([values]), normalize="minmax")
    assert load(tmp_path / "a.png")[0].tolist() == [expected]
    assert ("NaN" in notes) == np.isnan(values).any()


def test_a_heat_map_shows_nan_as_transparent(tmp_path):
    notes = save(tmp_path / "a.png", np.array([[[[1, np.nan, 5]]]]), colormap="viridis")
    assert load(tmp_path / "a.png")[0].tolist() == [
        [[68, 1, 84, 255], [0] * 4, [253, 231, 37, 255]]
    ]
    assert "--normalize" in notes


@pytest.mark.parametrize("name", ["a.png", "a.npy"])
def test_uint8_takes_its_own_range(name, tmp_path):
    levels = noise((1, 5, 6)) // 2
    assert not save(tmp_path / name, levels, named("CHW"), colormap="magma")
    expected = np.rint(cmap.Colormap("magma")(levels[0])[..., :3] * 255).astype("uint8")
    assert_same(load(tmp_path / name)[0], expected)


def test_refusals(tmp_path):
    with pytest.raises(OptionError, match="no colour map 'virdis'"):
        save(tmp_path / "a.png", RAMP, colormap="virdis")
    with pytest.raises(ShapeError, match="one channel"):
        save(tmp_path / "a.png", noise((8, 8, 3)), colormap="viridis")
    with pytest.raises(FormatError, match="transparency"):
        save(tmp_path / "a.jpg", RAMP * np.nan, colormap="viridis")
