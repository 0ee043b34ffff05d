"""The steps of `resize` and `pyramid` give the CPU's result on a GPU, or are refused by name."""

import functools

import pytest
from PIL import Image

import tensortool as tt
from tensortool.errors import DTypeError
from tests.backends.cuda.arrays import GpuArray, assert_matches_cpu, assert_same_bits
from tests.support.cases import noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SCORES, RGBA = noise((3, 8, 8), "f4"), noise((16, 18, 4), "u1")
MASK = (RGBA[..., :3] > 128).astype("u1") * 255


def undo(**options):
    return tt.prepare(RGBA, return_placement=True, **options)[1].undo


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        (tt.resize, {"size": (4, 11)}),
        (tt.resize, {"size": (5, 4, 11), "mode": ("nearest", "cubic", "linear")}),
        (undo(long_side=6, pad=8), {}),
        (undo(size=(8, 12), crop=8), {}),
        (undo(size=(8, 12), crop=8), {"argmax": 0, "fill": 9}),
    ],
)
def test_these_run_there(operator, options):
    assert_matches_cpu(operator, SCORES, **options)
    assert_same_bits(operator(GpuArray(SCORES), **options), operator(SCORES, **options))


@pytest.mark.parametrize(
    ("x", "labels", "name"), [(RGBA, False, "weighted by alpha"), (MASK, True, "among colours")]
)
def test_these_need_a_host_array(x, labels, name):
    resize = functools.partial(tt.resize, size=(4, 5), labels=labels)
    assert_matches_cpu(resize, x)
    with pytest.raises(DTypeError, match=name):
        resize(GpuArray(x))


@pytest.mark.parametrize(("x", "flags"), [(RGBA, "--no-labels"), (MASK, "--labels")])
def test_the_command_gives_the_same_file(x, flags, cli):
    Image.fromarray(x).save("x.png")
    cpus, gpus = (cli(f"resize x.png --size 4,5 {flags} --device {d}") for d in ("cpu", "cuda"))
    assert (gpus.status, gpus.stdout) == (0, cpus.stdout)


@pytest.mark.parametrize("labels", [False, True])
def test_a_pyramid_has_the_same_levels(labels, tmp_path):
    x = RGBA[..., 0] % 5
    for device in ("cpu", "cuda"):
        tt.pyramid(x, tmp_path / f"{device}.zarr", levels=3, labels=labels, device=device)
    cpus, gpus = (tt.load(tmp_path / f"{device}.zarr", key="2") for device in ("cpu", "cuda"))
    assert_same_bits(gpus.array, cpus.array)
    with pytest.raises(DTypeError, match="host's memory"):
        tt.pyramid(GpuArray(x), tmp_path / "refused.zarr", labels=labels)
