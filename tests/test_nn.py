import pickle

import numpy as np
import pytest
import torch

import tensortool as tt
from tests.support.cases import noise

MODULES = [
    ("Upsample", {"scale_factor": 3, "mode": "linear", "align_corners": False}, (2, 3, 5)),
    ("Upsample", {"size": (7, 4), "mode": "bicubic"}, (2, 3, 5, 6)),
    ("Unflatten", {"dim": 0, "unflattened_size": (2, 2)}, (4, 3)),
    ("AdaptiveMaxPool1d", {"output_size": 2}, (3, 5)),
    ("AdaptiveMaxPool1d", {"output_size": 2}, (2, 3, 5)),
    ("AdaptiveMaxPool2d", {"output_size": (None, 2), "return_indices": True}, (3, 5, 6)),
    ("AdaptiveMaxPool3d", {"output_size": 2}, (3, 4, 5, 6)),
]


@pytest.mark.parametrize(("name", "arguments", "shape"), MODULES)
def test_modules_act_like_their_namesakes(name, arguments, shape):
    x, module = noise(shape, "float64"), getattr(tt.nn, name)(**arguments)
    expected = getattr(torch.nn, name)(**arguments)(torch.from_numpy(x))
    np.testing.assert_allclose(module(x), expected, atol=1e-10)
    np.testing.assert_array_equal(module.forward(x), module(x))
    assert repr(module).startswith(f"{name}(")
    assert pickle.loads(pickle.dumps(module)) == module
    for attribute, value in arguments.items():
        assert getattr(module, attribute) == value
        assert f"{attribute}={value!r}" in repr(module)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("batch", [(3,), (2, 3)])
def test_unpool_modules(count, batch):
    x = noise((*batch, *[6] * count), "float32")
    pooled = getattr(tt.nn, f"AdaptiveMaxPool{count}d")(3).forward_with_indices(x)
    ours, theirs = (getattr(nn, f"MaxUnpool{count}d") for nn in (tt.nn, torch.nn))
    expected = theirs(2)(*map(torch.from_numpy, pooled))
    assert np.array_equal(ours(2)(*pooled), expected)
    assert np.array_equal(ours()(*pooled, output_size=[6] * count), expected)
    assert (ours(2).kernel_size, ours(2).stride) == (theirs(2).kernel_size, theirs(2).stride)


@pytest.mark.parametrize(
    "module", [tt.nn.Upsample(2), tt.nn.AdaptiveMaxPool2d(2), tt.nn.MaxUnpool1d(2)]
)
def test_modules_are_immutable(module):
    for attribute in (*vars(module), "anything"):
        with pytest.raises(AttributeError):
            setattr(module, attribute, 3)


def test_a_module_keeps_its_own_copy_of_a_list():
    size = [3, 2]
    module = tt.nn.AdaptiveMaxPool2d(size)
    size[0] = 9
    assert module.output_size == (3, 2)


def test_sizes_must_fit_the_module():
    with pytest.raises(ValueError, match="2-D"):
        tt.nn.AdaptiveMaxPool2d((1, 2, 3))(np.zeros((4, 4, 4)))
