import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageSequence

from tensortool.core.spec import Metadata
from tensortool.errors import FormatError
from tensortool.formats import png
from tests.formats.files import assert_same, load, named, noise, pillow_bytes, save


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "avif"])
@pytest.mark.parametrize("plays", [0, 1, 3])
def test_animations_keep_their_frames_and_timing(suffix, plays, tmp_path):
    path, frames = tmp_path / f"a.{suffix}", noise((3, 8, 10, 3))
    assert not save(path, frames, named("NHWC", durations=(20, 500, 70), plays=plays))
    shown = ImageSequence.all_frames(Image.open(path))
    assert [frame.info["duration"] for frame in shown] == [20, 500, 70]
    pixels, spec = load(path)
    assert (spec.names, spec.durations) == (tuple("NHWC"), (20, 500, 70))
    assert_same(load(path, frame=1)[0], pixels[1])
    if suffix != "avif":  # which is lossy, and has no count of plays here
        assert_same(pixels, frames)
        assert spec.plays == plays


@pytest.mark.parametrize("suffix", ["png", "gif", "webp"])
def test_repeated_frames_are_kept(suffix, tmp_path):
    frames = noise((2, 8, 10, 3))[[0, 0, 1]]
    assert not save(tmp_path / f"a.{suffix}", frames, named("NHWC", durations=(50, 50, 50)))
    assert_same(load(tmp_path / f"a.{suffix}")[0], frames)


def test_resampled_frames_share_the_running_time(tmp_path):
    save(tmp_path / "a.gif", noise((4, 8, 10)), named("DHW", durations=(100, 300)))
    pixels, spec = load(tmp_path / "a.gif")
    assert_same(pixels, noise((4, 8, 10)))
    assert spec.durations == (100,) * 4
    assert "timing" in save(tmp_path / "a.tif", pixels, spec)


def test_transparent_gif_frames_do_not_show_through(tmp_path):
    frames = noise((3, 8, 10, 4))
    frames[..., 3] = 255
    frames[noise((3, 8, 10)) < 80] = 0
    assert not save(tmp_path / "a.gif", frames, named("NHWC", durations=(50,) * 3))
    pixels = load(tmp_path / "a.gif")[0]
    assert_same(pixels * (pixels[..., 3:] > 0), frames)


def test_a_gif_that_starts_grey_keeps_its_later_colours(stored):
    grey, colored = np.arange(256, dtype=np.uint8).reshape(16, 16), noise((16, 16, 3)) // 128 * 200
    path = stored(pillow_bytes(grey, "gif", append_images=[Image.fromarray(colored)]))
    assert_same(load(path)[0], np.stack([np.dstack([grey] * 3), colored]))
    assert_same(load(path, frame=1)[0], colored)


@pytest.mark.parametrize("quality", [None, 90])
def test_an_animated_webp_keeps_its_alpha_and_tags(quality, tmp_path):
    frames, metadata = noise((2, 9, 11, 4)), Metadata(xmp=b"<x/>.")
    frames[:, 0, 0, 3] = 0
    spec = named("NHWC", durations=(50, 50), icc_profile=b"odd", metadata=metadata)
    assert not save(tmp_path / "a.webp", frames, spec, quality=quality)
    shown = ImageSequence.all_frames(Image.open(tmp_path / "a.webp"))
    exact = np.s_[..., 3 if quality else 0 :]
    assert_same(np.stack(shown)[exact], frames[exact])
    assert (shown[0].info["icc_profile"], shown[0].info["xmp"]) == (b"odd", b"<x/>.")


@pytest.mark.parametrize("format", ["gif", "png"])
@pytest.mark.parametrize("disposal", ["clear", "restore"])
def test_an_opaque_animation_may_turn_transparent(format, disposal, stored):
    red, blue = Image.new("P", (8, 8)), Image.new("P", (2, 2), 1)
    for image in (red, blue):
        image.putpalette([255, 0, 0, 0, 0, 255])
    code = 1 + (disposal == "restore")
    if format == "gif":
        parts = GifImagePlugin.getheader(red)[0] + GifImagePlugin.getdata(red, disposal=code + 1)
        data = b"".join([*parts, *GifImagePlugin.getdata(blue, (3, 4)), b";"])
    else:
        first, second = (
            dict(png.split(pillow_bytes(np.asarray(each.convert("RGB")), "png")).chunks)
            for each in (red, blue)
        )
        data = png.join(
            [
                (b"IHDR", first[b"IHDR"]),
                (b"acTL", png.ANIMATION.pack(2, 0)),
                (b"fcTL", png.FRAME.pack(0, 8, 8, 0, 0, 1, 10, code, 0)),
                (b"IDAT", first[b"IDAT"]),
                (b"fcTL", png.FRAME.pack(1, 2, 2, 3, 4, 1, 10, 0, 0)),
                (b"fdAT", (2).to_bytes(4) + second[b"IDAT"]),
            ]
        )
    expected = np.zeros((2, 8, 8, 4), np.uint8)
    expected[0], expected[1, 4:6, 3:5] = (255, 0, 0, 255), (0, 0, 255, 255)
    assert_same(load(stored(data))[0], expected)


def test_a_gif_that_is_cut_between_frames_is_refused(stored):
    data = pillow_bytes(noise((4, 4)), "gif", append_images=[Image.new("L", (4, 4))])
    with pytest.raises(FormatError, match="truncated"):
        load(stored(data[:-1]))
    assert len(load(stored(data[:-1]), lenient=True)[0]) == 2


def test_an_animation_of_another_length_is_not_taken_for_done(cli):
    np.save("a.npy", np.arange(6 * 16, dtype=np.uint8).reshape(6, 4, 4))
    job = "upsample a.npy --layout NHW --size 8,8 -o a.gif"
    assert cli(f"{job} --slice N=:2").status == 0
    assert cli(f"{job} --slice N=:2 --skip-existing").status == 0
    assert cli(f"{job} --skip-existing").status == 1


def test_a_frame_that_reaches_beyond_the_screen_is_cut_off(stored):
    small, large = Image.new("L", (4, 3), 50).convert("P"), Image.new("L", (9, 9), 200).convert("P")
    parts = GifImagePlugin.getheader(small)[0] + GifImagePlugin.getdata(small)
    parts += GifImagePlugin.getdata(large, offset=(2, 0), include_color_table=True)
    pixels, _ = load(stored(b"".join(parts) + b";"))
    assert np.atleast_3d(pixels[1])[..., 0].tolist() == [[50, 50, 200, 200]] * 3


@pytest.mark.parametrize("alpha", [b"\xff\xff\xff\xff", b"\xff\xff\0\xff"])
def test_a_gif_whose_frames_share_a_palette_gives_its_indices(alpha, tmp_path):
    colors = np.column_stack([noise((4, 3)), np.frombuffer(alpha, np.uint8)]).tobytes()
    path, indices, notes = tmp_path / "a.gif", noise((3, 8, 10)) % 4, []
    save(path, indices, named("NHW", palette=colors, durations=(50,) * 3))
    found, spec = load(path, notes, palette="keep")
    assert_same(found, indices)
    assert (spec.palette[:16], spec.durations, notes) == (colors, (50,) * 3, [])
    assert_same(load(path, palette="keep", frame=2)[0], indices[2])
    save(path, frames := noise((3, 8, 10, 3)), named("NHWC", durations=(50,) * 3))
    assert_same(load(path, notes, palette="keep")[0], frames)
    assert "do not share a palette" in notes[0]
