"""The commands on holes and labels: in bands and on Dask as in memory, and what they report."""

import json
import tracemalloc

import dask.array
import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tests.execute.harness import output_of
from tests.support.holes import patches, with_holes

HOLES, LABELS = with_holes((3, 30, 41), "f4", -1), patches((3, 30, 41), range(5), "u1")
JOBS = [
    (HOLES, {"size": (11, 17), "mode": "average", "nodata": -1}),
    (HOLES, {"size": (1, 2), "mode": "area", "nodata": -1}),
    (HOLES, {"size": (2, 3), "mode": "bicubic", "antialias": True, "nodata": -1}),
    (HOLES, {"size": (45, 50), "mode": "bicubic", "nodata": -1}),
    (HOLES, {"size": (45, 50), "mode": "bilinear", "argmax": 0}),
    (HOLES, {"size": (2, 2), "mode": "average", "argmax": 0, "nodata": -1}),
    (LABELS, {"size": (4, 45, 17), "mode": "trilinear", "labels": True}),
    (LABELS, {"size": (2, 9), "mode": "average", "labels": True, "nodata": 0}),
    (HOLES, {"output_size": (2, 3), "nodata": -1}),
]


@pytest.mark.parametrize(("x", "options"), JOBS)
def test_every_executor_gives_the_same_bits(x, options, cli, band_bytes):
    is_pool = "output_size" in options
    function = tt.adaptive_max_pool if is_pool else tt.interpolate
    expected = function(x, **options)
    lazy = function(dask.array.from_array(x, (2, 7, 15)), **options)
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected, strict=True)
    band_bytes(x.nbytes // 3)
    for kind in ("swapped", "pipe"):
        actual = output_of(cli, "adaptive-maxpool" if is_pool else "upsample", x, kind, **options)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_info_and_compare_leave_nodata_out(cli):
    np.save("a.npy", np.array([[1, -9, 3, -9]], "i2"))
    np.save("b.npy", np.array([[2, -9, 3, 5]], "i2"))
    (info,) = np.ravel(json.loads(cli("info a.npy --nodata -9 --json").stdout))
    assert (info["min"], info["mean"]) == (1, 2)
    assert cli("compare a.npy a.npy --nodata -9").status == 0
    assert cli("compare a.npy b.npy --nodata -9 --atol 100 --diff errors.npy").status == 1
    assert np.load("errors.npy").tolist() == [[1, 0, 0, np.inf]]


def test_drawing_and_peaks_leave_nodata_out(cli):
    np.save("a.npy", np.array([[1, 99, 3, 99, 99, 99]], "u1"))
    copy = "upsample a.npy --size 1,6 --nodata 99"
    assert "no-data is written as 0" in cli(f"{copy} --normalize minmax -o b.npy").stderr
    assert np.load("b.npy").tolist() == [[0, 0, 255, 0, 0, 0]]
    cli(f"{copy} --colormap viridis -o b.png")
    with Image.open("b.png") as heat:
        assert np.array(heat)[0, :, 3].tolist() == [255, 0, 255, 0, 0, 0]
    table = cli("adaptive-maxpool a.npy --size 1,3 --nodata 99 --peaks - -o b.npy").stdout
    assert table.split()[1:] == [b"0,0,1,0,0", b"0,1,3,0,2", b"0,2,99,0,4"]


def test_a_conversion_says_what_marks_nodata(cli):
    np.save("a.npy", np.array([-9, 0, 7], "i2"))
    result = cli("upsample a.npy --size 3 --nodata -9 --dtype uint8 -o b.npy")
    assert "so they are 0" in result.stderr
    assert np.load("b.npy").tolist() == [0, 1, 7]


def test_a_heat_map_stays_within_the_memory_limit(cli):
    np.save("a.npy", HOLES[0])
    command = "upsample a.npy --size 1000,1000 --nodata -1 --colormap viridis --threads 1"
    cli(f"{command} -o whole.npy")
    tracemalloc.start()
    result = cli(f"{command} --max-memory 3M -o bands.npy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result.status, peak < 3 << 20) == (0, True)
    np.testing.assert_array_equal(np.load("bands.npy"), np.load("whole.npy"))
