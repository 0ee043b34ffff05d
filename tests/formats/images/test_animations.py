import numpy as np
import pytest
from PIL import Image, ImageSequence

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
def test_repeated_frames_are_kept_or_noted(suffix, tmp_path):
    frames = noise((2, 8, 10, 3))[[0, 0, 1]]
    notes = save(tmp_path / f"a.{suffix}", frames, named("NHWC", durations=(50, 50, 50)))
    pixels, spec = load(tmp_path / f"a.{suffix}")
    assert ("merges" in notes) == (len(pixels) < 3) == (suffix == "webp")
    assert sum(spec.durations) == 150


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


def test_an_animated_webp_says_that_hidden_colours_are_lost(tmp_path):
    frames, spec = noise((2, 8, 10, 4)) | 1, named("NHWC", durations=(50, 50))
    assert not save(tmp_path / "a.webp", frames, spec)
    frames[:, 0, 0, 3] = 0
    assert "transparent" in save(tmp_path / "a.webp", frames, spec)
