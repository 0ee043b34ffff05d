"""PyTorch's and CuPy's arrays, their streams, and CUDA graphs."""

import sys

import pytest
import torch

import tensortool as tt
from tensortool.backends.cuda.runtime import runtime
from tensortool.errors import DTypeError
from tests.backends.cuda import imitations
from tests.backends.cuda.arrays import IS_REAL, GpuArray, assert_same_bits, default_queue
from tests.support.cases import noise


@pytest.fixture
def in_torch(monkeypatch):
    """Give a function that makes a CUDA tensor, and the stream that is current."""
    if IS_REAL:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            yield lambda x: torch.as_tensor(x).cuda(), stream.cuda_stream
        return
    stream = imitations.new_stream()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    yield imitations.tensor, stream.cuda_stream


@pytest.fixture
def in_cupy(monkeypatch):
    if IS_REAL:
        cupy = pytest.importorskip("cupy")
        with cupy.cuda.Stream(non_blocking=True) as stream:
            yield cupy.asarray, stream.ptr
        return
    stream = imitations.new_stream()
    monkeypatch.setitem(sys.modules, "cupy", imitations.cupy(stream))
    yield imitations.cupy_array, stream.ptr


@pytest.mark.parametrize("library", ["in_torch", "in_cupy"])
def test_work_is_queued_on_the_current_stream(library, request, launches):
    def chain(x):
        large = tt.interpolate(x, (12, 14), mode="bicubic")
        values, indices = tt.adaptive_max_pool(large, 1, True)
        return large, indices, tt.max_unpool(values, indices, output_size=(12, 14))

    place, stream = request.getfixturevalue(library)
    x = noise((1, 4, 5, 3), "f4").transpose(0, 3, 1, 2)
    on_gpu = place(x)
    results = chain(on_gpu)
    with default_queue():
        runtime.wait(stream)
    assert {type(result) for result in results} == {type(on_gpu)}
    assert {launch.stream for launch in launches} == {stream}
    assert [result.tolist() for result in results] == [result.tolist() for result in chain(x)]


def test_a_stream_named_by_the_array_interface_is_used(launches):
    per_thread_stream = 2
    tt.interpolate(GpuArray(noise((4,), "f4"), per_thread_stream), 8)
    assert [launch.stream for launch in launches] == [per_thread_stream]


@pytest.mark.parametrize("options", [{}, {"nodata": -1}])
@pytest.mark.parametrize("is_shared", [False, True])
def test_out_is_written_after_the_work_on_its_stream(is_shared, options):
    x, stream = noise((4,), "f4"), imitations.new_stream().ptr
    source, out = GpuArray(x, stream if is_shared else None), GpuArray(noise((8,), "f4"), stream)
    with default_queue():
        runtime.clear(out.memory.address, out.memory.size, stream)
        tt.interpolate(source, 8, mode="linear", out=out, **options)
        runtime.wait(stream)
    assert_same_bits(out, tt.interpolate(x, 8, mode="linear", **options))


def test_libraries_cannot_be_mixed(in_torch):
    place, _ = in_torch
    with pytest.raises(DTypeError, match="same library"):
        tt.interpolate(place(noise((4,), "f4")), 8, out=GpuArray(noise((8,), "f4")))


def test_gradients_are_not_dropped_silently(in_torch):
    place, _ = in_torch
    with pytest.raises(DTypeError, match="differentiating this tensor"):
        tt.interpolate(place(noise((4,), "f4")).requires_grad_(), 8)


def test_bfloat16_is_refused_by_name(in_torch):
    place, _ = in_torch
    with pytest.raises(DTypeError, match="bfloat16"):
        tt.interpolate(place(torch.ones(4, dtype=torch.bfloat16)), 8)
