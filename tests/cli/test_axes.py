"""Which axes a command transforms."""

import numpy as np
import pytest
from PIL import Image

from tests.cli.arrays import from_bytes, noise, to_bytes


def run(cli, line, shape):
    return cli(line, stdin=to_bytes(noise(*shape)))


@pytest.mark.parametrize(
    ("line", "shape", "result", "note"),
    [
        ("upsample --size 2,9 --axes 2,0 --layout HWC", (20, 20, 3), (9, 20, 2), None),
        ("upsample --size 9 --axes T --layout batch,T,C", (4, 5, 6), (4, 9, 6), None),
        ("upsample --size 9 --layout HWC", (7, 7, 3), (9, 9, 3), None),
        ("upsample --size 9 --layout DCHW", (2, 3, 4, 5), (9, 3, 9, 9), None),
        ("upsample --size 9 --layout batch,T,C", (20, 20, 3), (20, 20, 9), "(C)"),
        ("upsample --size 9", (16, 16, 4), (9, 9, 4), "H,W,C"),
        ("upsample --size 8,9", (2, 16, 20, 1), (2, 8, 9, 1), "N,H,W,C"),
        ("adaptive-maxpool --size 2", (16, 16, 3), (2, 2, 3), "H,W,C"),
        ("upsample --size 9,", (16, 16, 3), (16, 16, 9), None),
        ("upsample --size 9 --mode trilinear", (7, 7, 3), (9, 9, 9), None),
        ("upsample --size 8,9", (16, 16, 5), (16, 8, 9), None),
        ("upsample --size 8,9", (4, 16, 3), (4, 8, 9), None),
        ("upsample --size 9", (5,), (9,), None),
        ("upsample --size 9", (5, 3), (9, 9), None),
        ("upsample --size 9", (2, 5, 6), (2, 5, 9), "N,C,L"),
        ("upsample --size 9 --mode bilinear", (2, 5, 6), (2, 9, 9), None),
        ("upsample --size 9 --mode lanczos", (2, 5, 6), (2, 9, 9), "C,H,W"),
        ("adaptive-maxpool --size 2", (3, 5, 6), (3, 2, 2), "C,H,W"),
        ("upsample --size 9", (1, 2, 3, 4, 5), (1, 2, 9, 9, 9), None),
        ("upsample --short-side 4", (3, 6, 11), (3, 4, 7), None),
        ("upsample --short-side 4", (33, 18, 3), (7, 4, 3), "H,W,C"),
        ("upsample --short-side 2 --layout DHW", (4, 6, 9), (2, 3, 4), None),
    ],
)
def test_rules(cli, line, shape, result, note):
    status, data, said = run(cli, line, shape)
    assert (status, from_bytes(data)[0].shape) == (0, result)
    assert note in said if note else said == ""


@pytest.mark.parametrize(
    ("line", "shape", "fix"),
    [
        ("upsample --size 9", (7, 7, 3), "--layout HWC"),
        ("adaptive-maxpool --size 2,2", (2, 5, 100, 4), "--layout NHWC"),
        ("upsample --size 9 --layout h,w,c", (20, 20, 3), "H and W"),
        ("upsample --size 9 --layout hwc", (20, 20, 3), "capital"),
        ("upsample --size 9 --axes H", (20, 20), "--layout"),
        ("upsample --size 9,9,9 --layout HWC", (20, 20, 3), "one size for each"),
    ],
)
def test_refusals(cli, line, shape, fix):
    result = run(cli, line, shape)
    assert (result.status, result.stdout) == (1, b"")
    assert fix in result.stderr


@pytest.mark.parametrize(
    ("flags", "shape", "reference", "result"),
    [
        ("", (3, 5, 6), "image", (3, 20, 30)),
        ("--layout WH", (5, 6), "image", (30, 20)),
        ("--layout HWC --axes W", (5, 6, 3), "image", (5, 30, 3)),
        ("", (1, 21, 5, 6), (20, 30, 3), (1, 21, 20, 30)),
        ("", (1, 21, 5, 6), (8, 3, 20, 30), (1, 21, 20, 30)),
        ("", (16, 16, 3), (3, 20, 30), (20, 30, 3)),
        ("", (16, 16, 3), (7, 7, 3), (7, 7, 3)),
        ("", (21, 5, 6), (3, 20, 30), (21, 20, 30)),
        ("", (21, 5, 6), (20, 30), (21, 20, 30)),
        ("", (2, 5, 6), (2, 5, 30), (2, 5, 30)),
        ("--layout HWC", (5, 6, 21), (20, 30, 9), (20, 30, 21)),
        ("--axes 0", (5, 6), (20, 30), (20, 6)),
    ],
)
def test_upsample_size_from(cli, flags, shape, reference, result):
    with open("reference", "wb") as file:
        if reference == "image":
            Image.new("RGB", (30, 20)).save(file, "png")
        else:
            np.save(file, np.zeros(reference))
    status, data, said = run(cli, f"upsample --size-from reference {flags}", shape)
    assert status == 0, said
    assert from_bytes(data)[0].shape == result


@pytest.mark.parametrize(
    ("shape", "pool", "axes"),
    [
        ((20, 30, 3), "--size 5,7", (0, 1)),
        ((20, 30, 3), "--size none,7", (0, 1)),
        ((7, 7, 3), "--size 2,2 --layout HWC", (0, 1)),
        ((3, 8, 9), "--size 2", (1, 2)),
        ((3, 8, 9), "--size none,2", (1, 2)),
        ((3, 8, 9), "--size 2 --axes 0", (0,)),
        ((2, 6, 8, 9), "--size 2,3,4", (1, 2, 3)),
        ((2, 6, 8, 9), "--size 2,none,4", (1, 2, 3)),
        ((9,), "--size 2", (0,)),
    ],
)
def test_unpool_finds_the_axes_of_the_file_that_was_pooled(cli, shape, pool, axes):
    original = noise(*shape)
    np.save("x.npy", original)
    pairs = cli(f"adaptive-maxpool x.npy {pool} --indices -").stdout
    status, data, said = cli("max-unpool --indices - --size-from x.npy", stdin=pairs)
    assert status == 0, said
    (sparse,) = from_bytes(data)
    np.testing.assert_array_equal(sparse[sparse != 0], original[sparse != 0])
    np.testing.assert_array_equal(sparse.max(axes), original.max(axes))


@pytest.mark.parametrize(
    ("pool", "axes", "is_noted"),
    [("--size 4", (0, 1), False), ("--size none,4", (0, 1), True), ("--size 1 --axes C", 2, False)],
)
def test_unpool_checks_the_names_of_a_picture_against_what_changed(cli, pool, axes, is_noted):
    original = noise(20, 30, 3, dtype=np.uint8)
    Image.fromarray(original).save("x.png")
    pairs = cli(f"adaptive-maxpool x.png {pool} --indices -").stdout
    _, data, said = cli("max-unpool --indices - --size-from x.png", stdin=pairs)
    (sparse,) = from_bytes(data)
    np.testing.assert_array_equal(sparse[sparse != 0], original[sparse != 0])
    np.testing.assert_array_equal(sparse.max(axes), original.max(axes))
    assert ("flat over axes 0,1" in said) == is_noted


@pytest.mark.parametrize(
    ("shape", "flags", "axes"),
    [
        ((3, 2, 2), "--size 3,8,10", "0,1,2"),
        ((3, 2, 2), "--size 6,8,10", None),
        ((4, 4, 3), "--size 20,30", "1,2"),
        ((4, 4, 3), "--size 20,30 --layout HWC", None),
        ((64, 4, 4), "--size 20,30", None),
    ],
)
def test_unpool_notes_a_doubtful_reading_of_its_indices(cli, shape, flags, axes):
    pair = to_bytes(noise(*shape), np.zeros(shape, np.int64))
    status, _, said = cli(f"max-unpool --indices - {flags}", stdin=pair)
    assert status == 0
    assert f"flat over axes {axes};" in said if axes else said == ""


@pytest.mark.parametrize(("flags", "is_noted"), [("CHW", True), ("WHC", False)])
def test_a_layout_that_makes_a_pictures_channels_spatial_is_noted(cli, flags, is_noted):
    Image.new("RGB", (30, 20)).save("x.png")
    assert ("C transformed" in cli(f"upsample x.png --size 4 --layout {flags}").stderr) == is_noted


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("two.npz --key a --size-from one.npz", (9, 9)),
        ("x.npy --key b --size-from two.npz", (6, 6)),
        ("two.tif --frame 1 --size-from one.png", (20, 30)),
    ],
)
def test_size_from_need_not_have_the_part_that_is_picked_from_the_input(cli, line, result):
    np.save("x.npy", noise(2, 2))
    np.savez("one.npz", other=noise(9, 9))
    np.savez("two.npz", a=noise(4, 4), b=noise(6, 6))
    Image.new("L", (30, 20)).save("one.png")
    Image.new("L", (5, 5)).save("two.tif", save_all=True, append_images=[Image.new("L", (5, 5))])
    status, data, said = cli(f"upsample {line}")
    assert status == 0, said
    assert from_bytes(data)[0].shape == result
