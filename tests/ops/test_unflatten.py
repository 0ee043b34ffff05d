import numpy as np
import pytest
import torch

import tensortool as tt


@pytest.mark.parametrize("shape", [(12,), (2, 12), (12, 0), (0, 12), (0,), ()])
@pytest.mark.parametrize("dim", [0, 1, -1, -3])
def test_shapes_and_refusals_are_those_of_torch(shape, dim):
    for sizes in [(3, 4), (3, -1), (-1,), (5, 5), (5, -1), (0, 7), (0, -1), (-1, -1), (-3, -4), ()]:
        try:
            expected = torch.zeros(shape).unflatten(dim, sizes).shape
        except (RuntimeError, IndexError):
            with pytest.raises(tt.TensorToolError):
                tt.unflatten(np.zeros(shape), dim, sizes)
        else:
            assert tt.unflatten(np.zeros(shape), dim, sizes).shape == expected


@pytest.mark.parametrize("dtype", [">f4", "complex64", "U3", "datetime64[s]"])
def test_it_is_a_view_of_any_type_and_strides(dtype):
    x = np.arange(48).astype(dtype).reshape(4, 12).T[::-1, ::2]
    result = tt.unflatten(x, 0, (3, -1))
    assert np.shares_memory(result, x)
    assert np.array_equal(result[2, 1], x[9])


NAMED = tt.Named(np.zeros((2, 4)), ("A", "B"))


@pytest.mark.parametrize(
    ("x", "dim", "sizes", "names"),
    [
        (NAMED, "B", (("B1", 2), ("B2", -1)), ("A", "B1", "B2")),
        (NAMED, "B", (("B", 2), (None, 2)), ("A", "B", None)),
        (NAMED, 1, (2, 2), ("A", None, None)),
        (NAMED.array, 1, [["H", 2], ["W", 2]], (None, "H", "W")),
    ],
)
def test_names(x, dim, sizes, names):
    result = tt.unflatten(x, dim, sizes)
    assert (result.names, result.array.shape) == (names, (2, 2, 2))


@pytest.mark.parametrize(
    ("x", "dim", "sizes", "words"),
    [
        (NAMED, "b", (("B1", 4),), "no axis is named 'b'"),
        (NAMED, "B", (("A", 4),), "two axes are named 'A'"),
        (NAMED, "B", (2, 2), "needs a name"),
        (NAMED, "B", (("1B", 4),), "cannot name an axis"),
        (NAMED, 1, (("B1", 2), 2), "whole number"),
        (NAMED, 1, 4, "sequence"),
        (np.array([None]), 0, (1,), "objects"),
    ],
)
def test_refusals(x, dim, sizes, words):
    with pytest.raises(tt.TensorToolError, match=words):
        tt.unflatten(x, dim, sizes)


def test_names_must_fit_the_rank():
    with pytest.raises(ValueError, match="do not fit"):
        tt.Named(np.zeros(3), ("A", "B"))


def test_names_are_a_sequence():
    with pytest.raises(tt.TensorToolError, match="one for each axis"):
        tt.Named(np.zeros(3), None)
