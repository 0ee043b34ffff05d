"""What the back end asks of the driver, as the stand-in records it."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tensortool as tt
from tensortool.backends.cuda import launch, queues
from tensortool.backends.cuda.runtime import runtime
from tensortool.backends.cuda.views import View
from tensortool.errors import DeviceError, DTypeError
from tests import standin
from tests.backends.cuda import imitations
from tests.backends.cuda.arrays import GpuArray, assert_same_bits, default_queue
from tests.support.cases import noise

pytestmark = pytest.mark.skipif(not standin.IS_ACTIVE, reason="needs `.ci/on cuda`")

X = noise((6, 7), "f4")
WAITS = "cuStreamSynchronize", "cuCtxSynchronize", "cuMemFree"


@pytest.fixture
def stream(monkeypatch):
    """Make a new stream PyTorch's current one."""
    current = imitations.new_stream()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)
    return current.cuda_stream


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_new_shape_waits_for_its_tables_alone(stream, trace):
    x, out = imitations.tensor(X), imitations.tensor(np.zeros((9, 11), "f4"))
    trace.clear()
    tt.interpolate(x, (9, 11), out=out)
    (wait,) = trace.calls(*WAITS)
    assert wait.stream not in (0, stream)
    assert not out.any()
    with default_queue():
        runtime.wait(stream)
    assert_same_bits(out.numpy(), tt.interpolate(X, (9, 11)))


def test_hundreds_of_shapes_keep_their_tables(trace):
    x = GpuArray(X)
    for _ in range(2):
        trace.clear()
        for length in range(1, 200):
            tt.interpolate(x, (length, 3))
    assert len(trace.calls("cuLaunchKernel")) == 199
    assert not trace.calls("cuMemcpyHtoDAsync")


def test_queued_work_keeps_its_tables_when_the_store_begins_again(stream, trace, monkeypatch):
    monkeypatch.setattr(launch, "TABLE_STORE_BYTES", 2048)
    x, sizes = imitations.tensor(X), [(length, 3) for length in range(1, 10)]
    outs = [imitations.tensor(np.zeros(size, "f4")) for size in sizes]
    trace.clear()
    for size, out in zip(sizes, outs, strict=True):
        tt.interpolate(x, size, out=out)
    assert trace.calls("cuCtxSynchronize")
    assert len(trace.calls("cuMemAlloc")) == 1
    with default_queue():
        runtime.wait(stream)
    for size, out in zip(sizes, outs, strict=True):
        assert_same_bits(out.numpy(), tt.interpolate(X, size))


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_captured_graph_keeps_its_tables(is_warm, stream, trace, monkeypatch):
    from cuda.bindings import driver

    monkeypatch.setattr(launch, "TABLE_STORE_BYTES", 2048)
    x, out = imitations.tensor(X), imitations.tensor(np.zeros((9, 11), "f4"))
    if is_warm:
        tt.interpolate(x, (9, 11), out=out)
    with default_queue():
        runtime.wait(stream)
        out.zero_()
        driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode(0))
        try:
            tt.interpolate(x, (9, 11), out=out)
        finally:
            _, graph = driver.cuStreamEndCapture(stream)
        for length in range(1, 10):
            tt.interpolate(x, (length, 3))
        driver.cuGraphLaunch(driver.cuGraphInstantiate(graph, 0)[1], stream)
        runtime.wait(stream)
    assert_same_bits(out.numpy(), tt.interpolate(X, (9, 11)))


def test_an_array_is_computed_on_its_own_gpu(trace):
    result = tt.interpolate(GpuArray(X, device=1), (9, 11))
    assert [call.device for call in trace.calls("cuLaunchKernel")] == [1]
    assert runtime.device_of(View.of(result).address) == 1
    assert_same_bits(result, tt.interpolate(X, (9, 11)))
    with pytest.raises(DTypeError, match="same library and GPU"):
        tt.interpolate(GpuArray(X, device=1), X.shape, out=GpuArray(X, device=0))


def test_a_host_array_goes_to_the_current_gpu_from_every_thread(trace, gpu_bytes):
    gpu_bytes(512 * queues.FREE_PER_BAND_BYTE)
    with runtime.on_device(1):
        tt.interpolate(noise((40, 7), "f4"), (80, 3), device="cuda", threads=4)
    assert {call.device for call in trace.calls("cuLaunchKernel")} == {1}


def test_the_first_call_on_another_gpu_leaves_the_callers_context():
    script = """
import types
from cuda.bindings import driver
import tensortool as tt

driver.cuInit(0)
first, second = (driver.cuDevicePrimaryCtxRetain(device)[1] for device in (0, 1))
driver.cuCtxSetCurrent(second)
data = int(driver.cuMemAlloc(4)[1]), False
driver.cuCtxSetCurrent(first)
interface = {"shape": (1,), "typestr": "<f4", "data": data, "version": 3}
tt.interpolate(types.SimpleNamespace(__cuda_array_interface__=interface), 3)
assert int(driver.cuCtxGetCurrent()[1]) == int(first)
"""
    python("-c", script)


def test_a_numba_cuda_that_lacks_what_kernels_need_leaves_auto_on_the_cpu():
    script = """
import sys
from tensortool.backends.cuda import race

sys.modules["tensortool.backends.cuda.kernels.compiled"] = None
choices = []
assert race.start_race(choices.append) is None
assert "numba-cuda cannot be loaded" in choices[0].note
"""
    python("-c", script)


def test_host_memory_that_claims_to_be_on_a_gpu_is_refused():
    x = GpuArray(X)
    x.__cuda_array_interface__["data"] = X.ctypes.data, False
    with pytest.raises(DeviceError, match="INVALID_VALUE"):
        tt.interpolate(x, (9, 11))


def test_threads_that_meet_a_cold_kernel_compile_it_once(tmp_path, monkeypatch):
    from tensortool.backends.cpu.compile import cache

    compiles, together = [], threading.Barrier(6)

    def resize(x):
        together.wait()
        tt.interpolate(x, (9, 11))

    # The cache cannot be written, so it is not what spares the others.
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(cache, "on_compile", lambda: compiles.append(1))
    runtime._load.cache_clear()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(resize, [GpuArray(X) for _ in range(6)]))
    assert len(compiles) == 1


def test_a_second_command_compiles_nothing(tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = "-m", "tensortool", "upsample", tmp_path / "x.npy", "--size", "9,11"
    command += "--mode", "bicubic", "--device", "cuda", "--verbose", "-o"
    cache = tmp_path / "cache"
    python(*command, tmp_path / "first.npy", XDG_CACHE_HOME=str(cache))
    stored = {path: path.stat().st_mtime_ns for path in cache.rglob("*.o")}
    assert len(stored) == 2
    python(*command, tmp_path / "second.npy", XDG_CACHE_HOME=str(cache))
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.o")} == stored
    assert_same_bits(np.load(tmp_path / "second.npy"), tt.interpolate(X, (9, 11), mode="bicubic"))


def test_the_cache_tells_every_kernel_from_every_other():
    from tensortool.backends.cuda.compiler import describe
    from tests.backends.cuda.cubins import variants

    kernels = {family(*arguments) for family, *arguments in variants()}
    descriptions = set(map(describe, kernels))
    assert len(descriptions) == len(kernels)
    assert not [each for each in descriptions if " at 0x" in each]


def test_bands_go_through_pinned_memory_that_is_allocated_once(trace, gpu_bytes):
    gpu_bytes(1024 * queues.FREE_PER_BAND_BYTE)
    x = noise((200, 7), "f4")
    result = tt.interpolate(x, (300, 9), device="cuda", threads=4)
    assert_same_bits(result, tt.interpolate(x, (300, 9)))
    launches = trace.calls("cuLaunchKernel")
    assert len(launches) > 10
    assert len(trace.calls("cuMemAlloc")) == 2
    assert len(trace.calls("cuMemHostAlloc")) == 1
    streams = {call.stream for call in launches}
    assert not streams & {0, *(call.stream for call in trace.calls("pageable"))}


def test_a_band_does_not_wait_for_one_in_another_lane(trace):
    expected = tt.interpolate(X, (9, 11))
    with queues.lanes_of(0).take() as busy:
        view = busy.upload(X)
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(tt.interpolate, X, (9, 11), device="cuda").result(60)
        assert_same_bits(result, expected)
        assert busy.stream not in {call.stream for call in trace.calls(*WAITS)}
        assert_same_bits(busy.download(view), X)


def test_a_fork_is_told_that_it_cannot_use_the_gpu():
    tt.interpolate(X, (9, 11), device="cuda")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            tt.interpolate(X, (9, 11), device="cuda")
        except DeviceError as error:
            os._exit("forked" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
