"""Moving test data to the GPU and back, and comparing the two devices."""

import contextlib

import numpy as np

from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import View
from tests import standin

IS_SIMULATED = runtime.__name__.endswith("simulator")
IS_REAL = not (IS_SIMULATED or standin.IS_ACTIVE)


@contextlib.contextmanager
def default_queue(device=0):
    with runtime.on_device(device):
        yield Queue(device)


class GpuArray:
    """A NumPy array, strides and all, known only by the CUDA array interface."""

    def __init__(self, array, stream=None, device=0):
        self.shape, self.dtype = array.shape, array.dtype
        base = array if array.base is None else array.base
        with default_queue(device) as queue:
            self.memory = queue.upload(base.ravel("K").view(np.uint8))
        address = base.size and self.memory.address + array.ctypes.data - base.ctypes.data
        interface = {"data": (address, False), "stream": stream}
        self.__cuda_array_interface__ = array.__array_interface__ | interface


def to_host(array):
    view = View.of(array)
    addresses = view.addresses()
    memory = View(addresses.start, (len(addresses),), (1,), np.dtype(np.uint8), array)
    strides = [stride * view.dtype.itemsize for stride in view.strides]
    with default_queue(runtime.device_of(view.address) if view.size else 0) as queue:
        copied = queue.download(memory)
    return np.ndarray(view.shape, view.dtype, copied, view.address - addresses.start, strides)


def ties(shape, dtype=np.float32):
    """Planes whose maxima are repeated numbers, zeros of both signs, -inf and NaN."""
    random = np.random.default_rng(0)
    choices = [[1, 2, 3], [-1, 0.0, -0.0], [-np.inf], [np.inf] * 20 + [np.nan, -np.nan]]
    planes = [random.choice(choices[plane % 4], shape[1:]) for plane in range(shape[0])]
    return np.array(planes, dtype)


def assert_same_bits(actual, expected):
    """Compare two arrays, or two tuples of them."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bits(*pair)
        return
    actual = actual if isinstance(actual, np.ndarray) else to_host(actual)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def assert_matches_cpu(operator, *arrays, **options):
    expected = operator(*arrays, **options, device="cpu")
    assert_same_bits(operator(*arrays, **options, device="cuda"), expected)
