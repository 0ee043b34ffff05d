import numpy as np
import pytest

import tensortool as tt
from tests.plan.conventions import tensorflow_results as stored
from tests.plan.conventions.libraries import assert_within


@pytest.mark.parametrize(("convention", "mode", "flag"), stored.CASES)
def test_stored_results(convention, mode, flag):
    with np.load(stored.PATH) as results:
        joined = results[stored.key(convention, mode, flag)]
    ends = np.cumsum([np.prod(size) for _, size in stored.SIZES])
    options = {"antialias" if convention == "tensorflow" else "align_corners": flag}
    for (shape, size), expected in zip(stored.SIZES, np.split(joined, ends[:-1]), strict=True):
        array = stored.picture(shape)
        result = tt.interpolate(array, size, mode=mode, convention=convention, **options)
        assert_within(result, expected.reshape(size), 1e-5 * (mode != "nearest"), (shape, size))
