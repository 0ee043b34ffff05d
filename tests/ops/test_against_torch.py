"""Differential tests: the table that every device runs, then seeded random calls."""

import numpy as np
import pytest

from tests.support import cases
from tests.support.cases import Pool, Resize, Unpool


def run_and_check(case):
    try:
        case.check(case.run())
    except AssertionError as error:
        error.add_note(str(case))
        raise


@pytest.mark.parametrize("case", cases.CASES, ids=str)
def test_table(case):
    run_and_check(case)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("how", cases.FILTERS, ids=lambda how: "-".join(map(str, how.items())))
def test_random_resizes(dtype, how):
    random = np.random.default_rng(cases.FILTERS.index(how))
    for _ in range(60):
        run_and_check(cases.random_resize(random, dtype, how))


@pytest.mark.parametrize("dtype", ["float16", *cases.INTEGERS])
@pytest.mark.parametrize("how", [{"mode": "area"}, {"mode": "lanczos"}], ids=str)
def test_other_types_with_any_number_of_taps(dtype, how):
    run_and_check(Resize((3, 50, 45), dtype, (1, 2), {"size": (21, 64), **how}))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_random_pools_and_unpools(dtype):
    random = np.random.default_rng(0)
    for _ in range(150):
        run_and_check(cases.random_pool(random, dtype))
        run_and_check(cases.random_unpool(random, dtype))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nearest_on_both_sides_of_the_small_output_rule(mode, dtype):
    for length in (2, 3, 14, 26):
        for odd in range(1, 125, 2):
            for size in [
                (odd, 128 - odd),
                (odd + 1, 127 - odd),
                (odd, 129 - odd),
                (odd + 1, 128 - odd),
            ]:
                run_and_check(Resize((length, 1), dtype, (0, 1), {"size": size, "mode": mode}))


LARGE = [
    Resize((3, 4000), "float32", (1,), {"size": 3001, "mode": "linear"}),
    Resize((3, 3001), "float64", (1,), {"size": 4000, "mode": "cubic"}),
    Resize((300_000,), "float32", (0,), {"size": 700_001, "mode": "linear"}),
    Resize((2, 700, 1900), "float32", (1, 2), {"size": (1301, 2777), "mode": "cubic"}),
    Resize((300, 9001), "float32", (0, 1), {"size": (431, 20003), "mode": "linear"}, True),
    Resize((400, 7001, 3), "uint8", (0, 1), {"size": (631, 9003), "mode": "linear"}),
    Resize((2, 1500, 2100), "float32", (1, 2), {"size": (99, 170), "mode": "lanczos"}),
    Resize((1500, 1100), "float32", (0, 1), {"size": (2, 1), "mode": "area"}),
    Resize((90, 70, 130), "float32", (0, 1, 2), {"size": (171, 150, 200), "mode": "linear"}),
    Resize((60, 50, 300), "float32", (0, 1), {"size": (97, 81), "mode": "linear"}),
    Resize((900, 1700, 3), "uint8", (0, 1), {"size": (1501, 2300), "mode": "cubic"}),
    Resize((1900, 2700, 3), "uint8", (0, 1), {"size": (201, 330), "mode": "lanczos"}),
    Resize((1900, 2700, 3), "uint8", (0, 1), {"size": (201, 330), "mode": "linear"}),
    Resize(
        (900, 4100, 3), "uint8", (0, 1), {"size": (99, 401), "mode": "linear", "antialias": True}
    ),
    Resize((900, 4100, 4), "uint8", (0, 1), {"size": (99, 901), "mode": "lanczos"}),
    Resize((1900, 2700), "uint8", (0, 1), {"size": (3, 2), "mode": "linear", "antialias": True}),
    Resize((900, 700, 3), "uint8", (0, 1), {"size": (1501, 330), "mode": "nearest"}),
    Pool((2, 1100, 1900), "float32", (1, 2), {"output_size": (97, 224), "return_indices": True}),
    Pool((1500, 1900), "float32", (0, 1), {"output_size": 1, "return_indices": True}, True),
    Pool((1500, 1900), "float32", (0, 1), {"output_size": (2, 3), "return_indices": True}),
    Pool((700, 900, 3), "uint8", (0, 1), {"output_size": (3, 2), "return_indices": True}),
    Pool((3_000_000,), "float32", (0,), {"output_size": 3, "return_indices": True}, True),
    Pool((500_000,), "float32", (0,), {"output_size": 200_001, "return_indices": True}, True),
    Pool(
        (3, 700, 900), "float32", (1, 2), {"output_size": (99, 250), "return_indices": True}, True
    ),
    Pool((300, 400, 3), "uint8", (0, 1), {"output_size": (70, 90), "return_indices": True}, True),
    Pool((3000, 14, 14), "float32", (1, 2), {"output_size": 7, "return_indices": True}, True),
    Pool((2, 70, 80, 90), "float32", (1, 2, 3), {"output_size": 13, "return_indices": True}, True),
    Unpool((600, 500), "float32", (0, 1), {"output_size": (700, 900)}),
    Unpool((9, 200, 100, 3), "float32", (1, 2), {"output_size": (300, 200)}),
]


@pytest.mark.parametrize("case", LARGE, ids=str)
def test_jobs_of_many_tiles_on_any_number_of_threads(case):
    inputs = case.inputs()
    alone, *shared = (case.run(*inputs, threads=threads) for threads in (1, 2, 7))
    case.check(alone)
    for result in shared:
        assert np.asarray(result).tobytes() == np.asarray(alone).tobytes()
