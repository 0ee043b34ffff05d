"""`resize` gives labels, pictures and measurements what each calls for."""

import io
import warnings
from pathlib import Path

import dask.array
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageOps

import tensortool as tt
from tensortool.core.pipeline import DecodedSource
from tests.support.cases import noise

SAMPLES = Path(__file__).parents[2] / "samples"
pytestmark = pytest.mark.filterwarnings("ignore:the values look like labels")


def regions(count, shape=(120, 160)):
    """Label each pixel by the nearest of some points."""
    points = np.random.default_rng(0).random((count, 2)) * shape
    return np.linalg.norm(np.indices(shape).T[..., None, :] - points, axis=-1).argmin(-1).T


def bordered(labels):
    is_edge = (labels != np.roll(labels, 1, 0)) | (labels != np.roll(labels, 1, 1))
    return np.where(is_edge, 255, labels).astype(np.uint8)


def with_palette(labels):
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(noise((256, 3), "uint8").tobytes())
    return image


def page(mode):
    image = Image.new(mode, (600, 200), "white")
    for line in range(8):
        ImageDraw.Draw(image).text((10, 10 + 22 * line), "Quick brown foxes jump. " * 4, "black")
    return image


def window():
    """Text with no smoothing, between a title bar and a side bar."""
    image = Image.new("RGB", (700, 240), "steelblue")
    image.paste("lightgrey", (0, 30, 100, 240))
    image.paste(page("1"), (100, 30))
    return image


def chart():
    """Bars with hard edges, under a short antialiased title."""
    image = Image.new("RGB", (600, 400), "white")
    for bar in range(14):
        ImageDraw.Draw(image).rectangle((20 + 40 * bar, 40 + 9 * bar, 45 + 40 * bar, 390), "teal")
    ImageDraw.Draw(image).text((200, 5), "Rainfall by month", "black", font_size=20)
    return image


def with_errors(labels, share=0.3):
    draw = np.random.default_rng(0)
    return np.where(draw.random(labels.shape) < share, draw.permuted(labels), labels)


def logo():
    """An orange disc with a soft edge, on clear black."""
    distance = np.hypot(*np.indices((200, 200)) - 99.5)
    alpha = np.clip(255 * (70 - distance), 0, 255).astype(np.uint8)
    return np.dstack([np.where(alpha[..., None], [250, 160, 40], 0).astype(np.uint8), alpha])


def photograph():
    return Image.open(SAMPLES / "photos/lake/dusk.jpg")


def decibels(first, second):
    error = np.mean((np.asarray(first, float) - np.asarray(second)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-9))


def pixels(array):
    array = np.asarray(array)
    return set(map(tuple, array.reshape(*array.shape[:2], -1).reshape(-1, array[0, 0].size)))


PICTURES = {
    "photograph": photograph,
    "grey": lambda: photograph().convert("L"),
    "palette": lambda: photograph().quantize(64),
    "dithered": lambda: photograph().convert("P"),
    "noise": lambda: Image.fromarray(noise((90, 90, 3), "uint8")),
    "screenshot": lambda: page("RGB"),
    "chart": chart,
    "scanned page": lambda: page("1"),
    "page on its side": lambda: ImageOps.expand(
        page("1").transpose(Image.ROTATE_90), (400, 0), 255
    ),
    "old screenshot": window,
}
MASKS = {
    "palette": lambda: with_palette(regions(12)),
    "empty palette": lambda: with_palette(np.zeros((120, 160))),
    "grey": lambda: Image.fromarray(20 * regions(12).astype(np.uint8)),
    "binary": lambda: Image.fromarray(regions(12) > 5),
    "thin lines": lambda: Image.fromarray(bordered(regions(30)) == 255),
    "inverted lines": lambda: Image.fromarray(bordered(regions(9, (300, 400))) != 255),
    "ignored borders": lambda: Image.fromarray(bordered(regions(80))),
    "colours": lambda: with_palette(regions(60)).convert("RGB"),
    "colours and alpha": lambda: with_palette(regions(12)).convert("RGBA"),
    "instances": lambda: Image.fromarray(99 * regions(300).astype(np.uint16)),
}


@pytest.mark.parametrize("name", PICTURES)
@pytest.mark.parametrize("size", [(37, 53), (250, 700)])
def test_a_picture_gets_lanczos(cli, name, size):
    image = PICTURES[name]()
    image.save("in.png")
    assert cli(f"resize in.png --size {size[0]},{size[1]} -o out.png").status == 0
    expected = image.convert("RGB").resize(size[::-1], Image.LANCZOS)
    assert decibels(Image.open("out.png").convert("RGB"), expected) > 45


def test_a_large_jpeg_is_drafted_unless_a_mode_is_named(cli):
    photograph().resize((1600, 900), Image.LANCZOS).save("in.jpg", quality=95)
    assert cli("resize in.jpg --size 90,160 -o drafted.png").stderr == ""
    cli("resize in.jpg --size 90,160 --mode lanczos -o exact.png")
    expected = Image.open("in.jpg").resize((160, 90), Image.LANCZOS)
    assert 40 < decibels(Image.open("drafted.png"), expected) < 55
    assert decibels(Image.open("exact.png"), expected) > 55


@pytest.mark.parametrize("flags", ["", "--mode bilinear", "--mode average", "--dtype uint16"])
def test_a_logo_has_no_halo(cli, flags):
    Image.fromarray(logo()).save("in.png")
    cli(f"resize in.png --size 23 {flags} -o out.npy")
    result = np.load("out.npy").astype(int)
    assert abs(result[result[..., 3] > 32][:, :3] - (250, 160, 40)).max() <= 14
    cli(f"resize in.png --size 23 {flags} --no-premultiply-alpha -o out.npy")
    assert np.load("out.npy")[result[..., 3] > 32][:, 0].min() < 100


@pytest.mark.parametrize(("channels", "dtype"), [(2, "float32"), (4, "float32"), (2, "uint8")])
def test_the_last_channel_of_plain_data_is_not_alpha(channels, dtype):
    values = noise((40, 50, channels), dtype)
    assert np.array_equal(tt.resize(values, 15), tt.resize(values, 15, premultiply_alpha=False))


def test_an_unchanged_picture_keeps_its_clear_colours():
    image = noise((40, 50, 4), "uint8")
    assert np.array_equal(tt.resize(image, fit=100, shrink_only=True), image)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P"])
def test_a_convention_gives_that_librarys_default(mode):
    image = Image.fromarray(noise((600, 700, 4), "uint8")).convert(mode)
    assert np.array_equal(tt.resize(image, (50, 90), convention="pillow"), image.resize((90, 50)))


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("size", [(37, 53), (250, 333)])
def test_a_mask_gains_no_value(cli, name, size):
    MASKS[name]().save("in.png")
    assert cli(f"resize in.png --size {size[0]},{size[1]} -o out.png").status == 0
    mask, result = tt.load("in.png"), tt.load("out.png")
    assert pixels(result) <= pixels(mask)
    assert Image.open("out.png").getpalette() == Image.open("in.png").getpalette()
    assert np.array_equal(tt.resize(mask, size), result)


def test_the_warning_names_the_keyword_that_blends():
    with pytest.warns(UserWarning, match="`labels=False` blends them"):
        tt.resize(regions(12), 20)


def test_colours_vote_as_their_indices_do():
    image = with_palette(regions(12))
    colors = np.reshape(image.getpalette(), (-1, 3))
    indices = tt.interpolate(image, (37, 53), mode="linear", antialias=True, labels=True)
    assert np.array_equal(tt.resize(image, (37, 53)), indices)
    assert np.array_equal(tt.resize(image.convert("RGB"), (37, 53)), colors[indices])


def volume(values):
    """Put some slices after many empty ones."""
    slices = np.zeros((40, *values.shape), values.dtype)
    slices[30:36] = values
    return slices


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_a_nifti_mask_with_no_intent_gains_no_value(cli, dtype, band_bytes):
    band_bytes(1 << 18)
    labels = volume(7 * regions(12).astype(dtype)).T
    nibabel.Nifti1Image(labels, np.eye(4)).to_filename("in.nii.gz")
    assert "look like labels" in cli("resize in.nii.gz --spacing 1.7 -o out.nii.gz").stderr
    result = np.asarray(nibabel.load("out.nii.gz").dataobj)
    assert result.dtype == dtype
    assert set(np.unique(result)) == set(np.unique(labels))


@pytest.mark.parametrize("values", [regions(12).astype("int16"), noise((120, 160), "int16")])
@pytest.mark.parametrize("flags", ["", "--max-memory 1M --threads 1", "--slice D=28:"])
def test_a_pipe_gives_what_its_file_gives(cli, values, flags):
    np.save("in.npy", volume(values))
    job = f"resize --layout DHW --scale-factor 0.6 --plain {flags}"
    stream = io.BytesIO(cli(job, stdin=2 * Path("in.npy").read_bytes()).stdout)
    cli(f"{job} in.npy -o out.npy")
    assert np.array_equal(np.load(stream), np.load("out.npy"))
    assert np.array_equal(np.load(stream), np.load("out.npy"))


def test_only_the_slice_is_looked_at(cli):
    np.save("in.npy", np.stack([noise((120, 160), "uint8"), 20 * regions(12).astype(np.uint8)]))
    assert "look like labels" in cli("resize in.npy --slice 0=1 --size 50 -o out.npy").stderr


def test_a_picture_is_decoded_once(cli, monkeypatch):
    decodings, begin = [], DecodedSource.__init__

    def counted(source, spec, decode):
        is_outer = hasattr(decode, "cache_info")
        begin(source, spec, decode if is_outer else lambda: decodings.append(1) or decode())

    monkeypatch.setattr(DecodedSource, "__init__", counted)
    MASKS["grey"]().save("in.png")
    assert cli("resize in.png --size 50 -o out.png").status == 0
    assert decodings == [1]


def test_a_few_scattered_values_are_unclear(cli):
    classes = 10 * np.random.default_rng(0).integers(1, 9, (80, 80), np.uint8)
    tifffile.imwrite("in.tif", classes)
    refused = cli("resize in.tif --size 30 -o out.npy")
    assert (refused.status, "--labels or --no-labels" in refused.stderr) == (1, True)
    cli("resize in.tif --size 30 --labels -o out.npy")
    assert pixels(np.load("out.npy")) <= pixels(classes)
    for flags in ("--no-labels", "--mode linear"):
        assert cli(f"resize in.tif --size 30 {flags} -o out.npy").status == 0
        assert not pixels(np.load("out.npy")) <= pixels(classes)


@pytest.mark.parametrize(
    "mask",
    [
        lambda: with_palette(with_errors(regions(12))),
        lambda: with_palette(with_errors(regions(80))).convert("RGB"),
        lambda: Image.fromarray(regions(900, (60, 60)).astype(np.uint16)),
    ],
)
def test_a_noisy_or_dense_mask_is_not_blended(cli, mask):
    mask().save("in.png")
    refused = cli("resize in.png --size 30 -o out.png")
    assert (refused.status, "--labels or --no-labels" in refused.stderr) == (1, True)


def test_measurements_are_averaged_or_interpolated_around_nan():
    values = np.random.default_rng(0).random((12, 9), np.float32)
    values[:2, 4] = np.nan
    means = np.nanmean(values.reshape(4, 3, 9), axis=1)
    np.testing.assert_allclose(tt.resize(values, (4, 9)), means, atol=1e-6)
    values[:2, 4] = 1
    expected = tt.interpolate(values.reshape(4, 3, 9).mean(axis=1), (4, 20), mode="linear")
    np.testing.assert_allclose(tt.resize(values, (4, 20)), expected, atol=1e-6)
    values[0, 0] = np.nan
    assert np.isnan(tt.resize(values, (4, 9), nodata="none")[0, 0])


def test_a_named_mode_is_antialiased_unless_that_is_turned_off():
    image, options = noise((90, 90), "uint8"), {"size": 20, "mode": "bicubic"}
    assert np.array_equal(
        tt.resize(image, **options), tt.interpolate(image, **options, antialias=True)
    )
    assert np.array_equal(
        tt.resize(image, **options, antialias=False), tt.interpolate(image, **options)
    )


def test_every_kind_covers_the_same_extent():
    ramp = np.arange(101, dtype=np.float32)
    grown = tt.resize(ramp, scale_factor=1.5)
    np.testing.assert_allclose(grown + grown[::-1], 100, atol=1e-3)


def with_nan():
    values = noise((300, 280), "float32")
    values[values > 0.9] = np.nan
    return values


KINDS = {
    "picture": lambda: noise((300, 280, 3), "uint8"),
    "alpha": lambda: noise((600, 580, 4), "uint8"),
    "16-bit colour": lambda: noise((300, 280, 3), "uint16"),
    "labels": lambda: regions(20, (300, 280)),
    "colour mask": lambda: np.asarray(with_palette(regions(20, (300, 280))).convert("RGB")),
    "integers": lambda: noise((300, 280), "int16"),
    "holes": with_nan,
    "complex": lambda: noise((300, 280), "float32") * (1 + 2j),
}


@pytest.mark.parametrize("kind", KINDS)
def test_bands_and_dask_give_the_same_bits(cli, kind, band_bytes):
    array, size = KINDS[kind](), (130, 410)
    expected = tt.resize(array, size)
    assert (type(expected), expected.shape[:2], expected.dtype) == (np.ndarray, size, array.dtype)
    lazy = tt.resize(dask.array.from_array(array, (100, 150, 2)[: array.ndim]), size)
    np.testing.assert_array_equal(lazy.compute(), expected)
    band_bytes(1 << 16)
    np.save("in.npy", array)
    assert cli("resize in.npy --size 130,410 --max-memory 512K -o out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_a_masked_array_keeps_its_holes():
    depths = np.ma.masked_equal([[2.0, 0.0, 0.0, 0.0], [4.0, 6.0, 0.0, 0.0]], 0)
    assert tt.resize(depths, (1, 2)).tolist() == [[4.0, None]]


def test_scores_are_interpolated_before_their_argmax():
    scores = noise((5, 12, 12), "float32")
    with warnings.catch_warnings(action="error"):
        labels = tt.resize(scores, (30, 30), argmax=0)
    assert np.array_equal(labels, tt.interpolate(scores, (30, 30), mode="linear", argmax=0))


@pytest.mark.filterwarnings("error")
def test_a_clear_sky_is_a_picture():
    picture = Image.open(Path(__file__).parents[2] / "samples" / "picture.png").resize((640, 640))
    for height, width in np.random.default_rng(0).integers(60, 640, (20, 2)):
        sky = np.asarray(picture)[:height, :width]
        expected = tt.resize(sky, (16, 16), mode="lanczos")
        assert np.array_equal(tt.resize(sky, (16, 16)), expected)


def test_a_short_last_axis_that_is_resized_is_not_alpha():
    values = np.random.default_rng(0).integers(0, 255, (6, 8, 4), np.uint8)
    assert tt.resize(values, (4, 5)).shape == (6, 4, 5)


@pytest.mark.parametrize(
    ("shape", "result"), [((3, 40, 50), (3, 20, 20)), ((1, 2, 50), (1, 2, 20))]
)
def test_three_bare_axes_may_be_a_picture_or_signals(cli, shape, result):
    np.save("x.npy", values := np.random.default_rng(0).random(shape))
    cli("resize x.npy --size 20 -o y.npy")
    assert np.load("y.npy").shape == tt.resize(values, 20).shape == result


def test_a_bare_volume_with_one_size_is_warned_of():
    volume = np.zeros((10, 48, 64), np.float32)
    with pytest.warns(UserWarning, match="only the last is resized; .* or `axes`"):
        assert tt.resize(volume, 8).shape == (10, 48, 8)
