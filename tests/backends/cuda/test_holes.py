"""Labels, holes and argmax give the CPU's bits."""

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cuda.queues import Lane
from tensortool.steps import composite
from tests.backends.cuda.arrays import GpuArray, assert_matches_cpu, assert_same_bits
from tests.support.holes import patches, with_holes

HOLES = with_holes((3, 6, 7), "f4", -1)
RESIZES = [
    (patches((9, 12), [-128, -1, 0, 127], "i1"), {"size": (3, 4), "mode": "area", "labels": True}),
    (patches((20,), [0, 1], "bool"), {"size": 7, "mode": "average", "labels": True}),
    (
        patches((2, 3, 4), [0, 1, 2, 2**64 - 1], "u8"),
        {"size": (3, 2, 6), "mode": "trilinear", "labels": True, "nodata": 2**64 - 1},
    ),
    (HOLES, {"size": (4, 3), "mode": "average", "nodata": -1}),
    (with_holes((5, 4), "f4", np.nan), {"size": (7, 6), "mode": "bicubic", "nodata": np.nan}),
    (patches((5, 6), [4, 5, 6], "u1"), {"size": (4, 3), "mode": "bilinear", "nodata": 5}),
    (HOLES, {"size": (7, 5), "mode": "bilinear", "argmax": 0}),
    (HOLES, {"size": (2, 3), "mode": "area", "argmax": 0, "nodata": -1}),
    (patches((5, 4), [0, 1, np.nan], "f4"), {"size": 7, "axes": 0, "argmax": 1}),
]


@pytest.mark.parametrize(("x", "options"), RESIZES)
def test_resizes(x, options):
    assert_matches_cpu(tt.interpolate, x, **options)
    assert_same_bits(tt.interpolate(GpuArray(x), **options), tt.interpolate(x, **options))


@pytest.mark.parametrize(
    ("values", "dtype", "nodata"), [([-np.inf, -2, 0], "f4", np.nan), ([0, 6, 255], "u1", 7)]
)
def test_a_pool(values, dtype, nodata):
    x = patches((30,), [*values, nodata], dtype)
    options = {"output_size": 15, "return_indices": True, "nodata": nodata}
    assert_matches_cpu(tt.adaptive_max_pool, x, **options)
    expected = tt.adaptive_max_pool(x, **options)
    assert_same_bits(tt.adaptive_max_pool(GpuArray(x), **options), expected)


@pytest.mark.parametrize("options", [{"argmax": 0}, {"nodata": -1}, {"argmax": 0, "nodata": -1}])
def test_only_the_input_and_the_result_cross_the_bus(options, monkeypatch):
    crossed = []

    def record(copy):
        def recording(lane, array, *out):
            crossed.append(array.shape)
            return copy(lane, array, *out)

        return recording

    monkeypatch.setattr(Lane, "upload", record(Lane.upload))
    monkeypatch.setattr(Lane, "download", record(Lane.download))
    result = tt.interpolate(HOLES, (7, 5), mode="bilinear", device="cuda", **options)
    assert crossed == [HOLES.shape, result.shape]


def test_host_arrays_go_through_in_tiles(monkeypatch):
    monkeypatch.setattr(composite, "TILE_ELEMENTS", 50)
    assert_matches_cpu(tt.interpolate, HOLES, size=(7, 5), mode="bilinear", argmax=0, nodata=-1)


def test_scores_on_a_gpu_are_enlarged_in_tiles(monkeypatch):
    class Sliceable(GpuArray):
        def __getitem__(self, box):
            return GpuArray(scores[box])

    scores, options = HOLES.copy(), {"size": (8, 9), "mode": "bilinear", "argmax": 0}
    monkeypatch.setattr(composite, "GPU_TILE_ELEMENTS", 70)
    assert_same_bits(
        tt.interpolate(Sliceable(scores), **options), tt.interpolate(scores, **options)
    )
