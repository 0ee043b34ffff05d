"""Moving test data to the GPU and back, and comparing the two devices."""

import numpy as np

from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import View

IS_SIMULATED = runtime.name() == "the CUDA simulator"


class GpuArray:
    """A NumPy array, strides and all, known only by the CUDA array interface."""

    def __init__(self, array, stream=None):
        self.shape, self.dtype = array.shape, array.dtype
        self.memory = base = array if array.base is None else array.base
        address = array.ctypes.data
        if not IS_SIMULATED:
            self.memory = Queue(runtime.current_device()).upload(base)
            address += self.memory.address - base.ctypes.data
        interface = {"data": (address, False), "stream": stream}
        self.__cuda_array_interface__ = array.__array_interface__ | interface


def to_host(array):
    view = View.of(array)
    addresses = view.addresses()
    memory = View(addresses.start, (len(addresses),), (1,), np.dtype(np.uint8), array)
    strides = [stride * view.dtype.itemsize for stride in view.strides]
    copied = Queue(runtime.current_device()).download(memory)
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
