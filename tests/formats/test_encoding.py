"""What each format keeps, and what is refused or noted when it cannot."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from tensortool.errors import FormatError, ShapeError
from tensortool.formats.tiff import ABILITIES
from tests.formats.files import assert_same, described, gradient, load, named, noise, save

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PALETTE = bytes([0, 0, 0, 255, 200, 10, 10, 255, 200, 10, 10, 255, 5, 90, 250, 255])
LABELS = noise((9, 11)) % 3 + 1
COLORS = np.frombuffer(PALETTE, np.uint8).reshape(-1, 4)
LOSSLESS = {
    "png": (["uint8", "uint16"], [1, 2, 3, 4]),
    "tif": (ABILITIES.dtypes, [1, 2, 3, 4, 7]),
    "jp2": (["uint8", "uint16", "int8", "int16"], [1, 2, 3, 4]),
    "j2k": (["uint8", "uint16", "int8", "int16"], [1, 2, 3, 4]),
    "webp": (["uint8"], [3, 4]),
    "bmp": (["uint8"], [1, 3, 4]),
    "gif": (["uint8"], [1, 3]),
    "pnm": (["uint8", "uint16"], [1, 3]),
    "pgm": (["uint8", "uint16"], [1]),
    "ppm": (["uint8", "uint16"], [3]),
    "pfm": (["float32"], [1, 3]),
}


@pytest.mark.parametrize(
    ("suffix", "dtype"), [(suffix, dtype) for suffix in LOSSLESS for dtype in LOSSLESS[suffix][0]]
)
def test_lossless_round_trip(suffix, dtype, tmp_path):
    for channels in LOSSLESS[suffix][1]:
        for size in [(9, 13), (1, 1), (3, 4), (1, 5), (5, 1)]:
            pixels = noise((*size, channels), dtype)[::-1]
            assert not save(tmp_path / f"a.{suffix}", pixels, named("HWC"))
            again = load(tmp_path / f"a.{suffix}")[0]
            assert_same(again, pixels[..., 0] if channels == 1 else pixels)


@pytest.mark.parametrize(
    ("suffix", "dtype", "channels"),
    [
        *[(suffix, "uint16", 3) for suffix in ("png", "tif", "jp2", "ppm")],
        *[(suffix, "uint8", 4) for suffix in ("png", "webp", "bmp")],
        ("pfm", "float32", 3),
        ("gif", "uint8", 3),
    ],
)
def test_opencv_reads_what_is_written(suffix, dtype, channels, tmp_path):
    pixels = noise((9, 13, channels), dtype)
    save(tmp_path / f"a.{suffix}", pixels)
    bgr = cv2.imread(str(tmp_path / f"a.{suffix}"), cv2.IMREAD_UNCHANGED)
    assert_same(bgr[..., [2, 1, 0, 3][:channels]], pixels)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "jp2"])
def test_quality_trades_size_for_error(suffix, tmp_path):
    pixels, sizes, errors = gradient(48, 64) // 2 + noise((48, 64, 1)) // 8, [], []
    for quality in (20, 95):
        save(tmp_path / f"a.{suffix}", pixels, quality=quality)
        sizes.append((tmp_path / f"a.{suffix}").stat().st_size)
        errors.append(np.abs(load(tmp_path / f"a.{suffix}")[0] - pixels.astype(int)).mean())
    assert sizes[0] < sizes[1]
    assert errors[1] < min(errors[0], 3)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_compression_changes_only_the_size(suffix, tmp_path):
    sizes = []
    for level in (0, 9):
        save(tmp_path / f"a.{suffix}", gradient(60, 80), compression=level)
        assert_same(load(tmp_path / f"a.{suffix}")[0], gradient(60, 80))
        sizes.append((tmp_path / f"a.{suffix}").stat().st_size)
    assert sizes[1] < sizes[0]


def test_a_setting_with_no_effect_is_noted(tmp_path):
    assert (
        save(tmp_path / "a.png", HWC, quality=50, compression=3) == "--quality has no effect on PNG"
    )


def test_a_png_of_many_chunks(tmp_path):
    save(tmp_path / "a.png", noise((1200, 1000)))
    assert_same(np.asarray(Image.open(tmp_path / "a.png")), noise((1200, 1000)))


def test_avif_at_full_quality_is_lossless(tmp_path):
    save(tmp_path / "a.avif", noise((9, 13, 4)), quality=100)
    assert_same(load(tmp_path / "a.avif")[0], noise((9, 13, 4)))


@pytest.mark.parametrize("suffix", ["avif", "jp2", "ppm"])
@pytest.mark.parametrize("bits", [10, 12])
def test_depths_between_8_and_16_bits(suffix, bits, tmp_path):
    pixels = noise((9, 13, 3), "uint16") >> (15 - bits)
    save(tmp_path / f"a.{suffix}", pixels, described(bits=bits), quality=100)
    again, spec = load(tmp_path / f"a.{suffix}")
    assert_same(again, pixels.clip(max=2**bits - 1))
    assert "scaled to 16" in save(tmp_path / "a.png", again, spec)
    assert load(tmp_path / "a.png")[0].max() == 65535


@pytest.mark.parametrize("suffix", ["png", "tif", "pbm"])
def test_bool_is_black_and_white(suffix, tmp_path):
    mask = noise((9, 13)) > 127
    save(tmp_path / f"a.{suffix}", mask)
    assert_same(np.asarray(Image.open(tmp_path / f"a.{suffix}").convert("L")), mask * np.uint8(255))


HWC = noise((6, 7, 3))
CHW = HWC.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("array", "axes", "expected"),
    [
        (CHW, None, HWC),
        (CHW[None, None], None, HWC),
        (HWC[None], None, HWC),
        (CHW[None, :1], None, HWC[..., 0]),
        (HWC[:3, :2], "HWC", HWC[:3, :2]),
        (CHW[None], "NCHW", HWC),
        (HWC.T, "CWH", HWC),
        (CHW, ("C", "y", "x"), HWC),
    ],
)
def test_arranging(array, axes, expected, tmp_path):
    assert not save(tmp_path / "a.png", array, axes and named(axes))
    assert_same(load(tmp_path / "a.png")[0], expected)


def test_a_tiny_array_that_could_be_either_says_how_it_was_taken(tmp_path):
    assert "--layout HWC" in save(tmp_path / "a.png", CHW[:, :2, :3])
    assert_same(load(tmp_path / "a.png")[0], HWC[:2, :3])


@pytest.mark.parametrize(
    ("name", "array", "spec", "cause"),
    [
        ("a.png", noise((5, 5), "float32"), None, r"float32.*--dtype.*--normalize.*\.tif"),
        ("a.jpg", noise((5, 5), "uint16"), None, r"uint16.*--dtype.*--normalize.*\.png"),
        ("a.avif", noise((5, 5), "uint16"), None, "uint16"),
        ("a.png", noise((5, 5), "int16"), None, "int16"),
        ("a.pfm", noise((5, 5), "float64"), None, "--dtype float32"),
        ("a.jpg", noise((5, 5, 4)), None, "transparency"),
        ("a.pgm", noise((5, 5, 3)), None, "3 channels"),
        ("a.pbm", noise((5, 5)), None, "only 0 and 255"),
        ("a.png", noise((5, 5, 6)), named("HWC"), "6 channels"),
        ("a.png", noise((16, 5, 5)), None, "--layout"),
        ("a.jpg", noise((2, 5, 5)), named("NHW"), "--frame"),
        ("a.webp", noise((1, 20_000)), None, "16383"),
        ("a.png", noise((5, 5, 4)), named("HWC", color="CMYK"), "CMYK"),
        ("a.jpg", noise((5, 5, 3)), named("HWC", color="Lab"), "Lab"),
        ("a.png", noise(5), None, "not an image"),
        ("a.png", noise((0, 5)), None, "not an image"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(name, array, spec, cause, tmp_path):
    with pytest.raises((FormatError, ShapeError), match=cause):
        save(tmp_path / name, array, spec)
    assert not list(tmp_path.iterdir())


def test_opaque_alpha_is_dropped_with_a_note(tmp_path):
    assert "alpha" in save(tmp_path / "a.ppm", np.dstack([HWC, np.full((6, 7), 255, np.uint8)]))
    assert_same(load(tmp_path / "a.ppm")[0], HWC)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_palette_is_written_back(suffix, tmp_path):
    assert not save(tmp_path / f"a.{suffix}", LABELS, described(palette=PALETTE))
    image = Image.open(tmp_path / f"a.{suffix}")
    assert_same(np.asarray(image), LABELS)
    assert image.getpalette()[:12] == COLORS[:, :3].ravel().tolist()
    indices, spec = load(tmp_path / f"a.{suffix}", copies_values=True)
    assert_same(indices, LABELS)
    assert spec.palette.startswith(PALETTE)


@pytest.mark.parametrize(("suffix", "is_kept"), [("png", True), ("gif", True), ("tif", False)])
def test_a_transparent_palette_entry(suffix, is_kept, tmp_path):
    colors = COLORS.copy()
    colors[3, 3] = 0
    notes = save(tmp_path / f"a.{suffix}", LABELS, described(palette=colors.tobytes()))
    assert ("expanded" not in notes) == is_kept
    assert_same(load(tmp_path / f"a.{suffix}")[0], colors[LABELS])


@pytest.mark.parametrize(
    ("name", "choice", "happened", "expected"),
    [
        ("a.npy", None, "indices are kept", LABELS),
        ("a.npz", None, "indices are kept", LABELS),
        ("a.pgm", None, "indices are kept", LABELS),
        ("a.jp2", "keep", "indices are kept", LABELS),
        ("a.jp2", None, "expanded", COLORS[LABELS, :3]),
    ],
)
def test_an_output_with_no_palette_says_what_happened(name, choice, happened, expected, tmp_path):
    assert happened in save(tmp_path / name, LABELS, described(palette=PALETTE), palette=choice)
    assert_same(load(tmp_path / name)[0], expected)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "jp2"])
def test_icc_profiles_are_carried(suffix, tmp_path):
    profile = PROFILE + (noise(150_000).tobytes() if suffix == "jpg" else b"")
    assert not save(tmp_path / f"a.{suffix}", gradient(), described(icc_profile=profile))
    pixels, spec = load(tmp_path / f"a.{suffix}")
    assert spec.icc_profile == profile
    assert np.abs(pixels - gradient().astype(int)).mean() < 2
    if suffix != "jp2":  # Pillow does not report that one's
        assert Image.open(tmp_path / f"a.{suffix}").info["icc_profile"] == profile


def test_a_dropped_profile_is_noted(tmp_path):
    assert "ICC" in save(tmp_path / "a.bmp", gradient(), described(icc_profile=PROFILE))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "jp2"])
def test_cmyk_stays_cmyk(suffix, tmp_path):
    ink = np.broadcast_to(np.array([10, 80, 160, 240], np.uint8), (16, 16, 4))
    save(tmp_path / f"a.{suffix}", ink, described(color="CMYK"))
    pixels, spec = load(tmp_path / f"a.{suffix}")
    assert Image.open(tmp_path / f"a.{suffix}").mode == spec.color == "CMYK"
    assert_same(pixels, ink)


def test_lab_is_offset_for_blending_and_signed_again_in_the_file(tmp_path):
    signed = np.array([[[50, -1, 1], [50, 1, -128]]], np.int8).view(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", signed, photometric="cielab")
    pixels, spec = load(tmp_path / "a.tif")
    assert pixels.tolist() == [[[50, 127, 129], [50, 129, 0]]]
    save(tmp_path / "b.tif", pixels, spec)
    assert Image.open(tmp_path / "b.tif").mode == "LAB"
    assert_same(load(tmp_path / "b.tif", copies_values=True)[0], signed)


def test_premultiplied_colours_are_never_written_as_straight(tmp_path):
    half = np.array([[[50, 20, 0, 51]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", half, photometric="rgb", extrasamples=["assocalpha"])
    save(tmp_path / "b.tif", *load(tmp_path / "a.tif"))
    pixels, spec = load(tmp_path / "b.tif")
    assert_same(pixels, half)
    assert "divided by alpha" in save(tmp_path / "a.png", pixels, spec)
    assert load(tmp_path / "a.png")[0].tolist() == [[[250, 100, 0, 51]]]


def test_gif_says_what_it_loses(tmp_path):
    notes = save(tmp_path / "a.gif", noise((40, 40, 4)))
    assert "256 colours" in notes
    assert "partial transparency" in notes


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_stack_of_masks_keeps_its_labels(suffix, tmp_path):
    stack = noise((3, 9, 11)) % 4
    save(tmp_path / f"a.{suffix}", stack, named("NHW", palette=PALETTE))
    assert_same(load(tmp_path / f"a.{suffix}", copies_values=True)[0], stack)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_png_near_the_memory_limit_is_compressed_in_bands(dtype, cli, monkeypatch):
    monkeypatch.setattr("tensortool.formats.png._CHUNK_SIZE", 10_000)
    monkeypatch.setattr("imagecodecs.deflate_encode", None)
    pixels = np.random.default_rng(0).integers(0, 256, (400, 500, 3), dtype)
    np.save("in.npy", pixels)
    assert cli("upsample in.npy --layout HWC --scale-factor 1 --max-memory 2M -o a.png").status == 0
    assert_same(load("a.png")[0], pixels)


def test_wide_integers_become_bytes_only_if_none_changes(cli):
    labels = np.arange(256).reshape(16, 16)
    line = "upsample in.npy --size 16,16 -o out.png"
    np.save("in.npy", labels)
    assert cli(line).status == 0
    assert np.array_equal(Image.open("out.png"), labels)
    assert "cannot hold int64" in cli(f"{line} --dtype int64").stderr
    for shift in (-1, 1):
        np.save("in.npy", labels + shift)
        assert "beyond 0 to 255" in cli(line).stderr
        assert np.array_equal(Image.open("out.png"), labels)
