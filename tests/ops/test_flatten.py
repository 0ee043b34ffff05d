import numpy as np
import pytest
import torch

import tensortool as tt


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((2, 3, 4), ()),
        ((2, 3, 4), (1,)),
        ((2, 3, 4), (0, -2)),
        ((2, 3), (1, 1)),
        ((), ()),
        ((0, 3), ()),
    ],
)
def test_gives_a_view_of_what_torch_gives(shape, dims):
    x = np.asarray(np.random.default_rng(0).random(shape))
    result = tt.flatten(x, *dims)
    np.testing.assert_array_equal(result, torch.flatten(torch.from_numpy(x), *dims), strict=True)
    assert np.shares_memory(result, x) or not x.size


def test_undoes_unflatten_by_name():
    tokens = tt.Named(np.arange(24).reshape(6, 4), "TC")
    grid = tt.unflatten(tokens, "T", (("H", 2), ("W", 3)))
    again = tt.flatten(grid, "H", "W", name="T")
    assert (again.names, again.array.tolist()) == (tokens.names, tokens.array.tolist())
    assert tt.flatten(grid, "H", "W").names == (None, "C")
