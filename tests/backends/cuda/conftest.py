"""These tests run under `.ci/on cuda` on the stand-in driver.

TENSORTOOL_TEST_GPU=1 runs them on a real GPU. Plain pytest runs a sample in the simulator, and
any other file that it is given by name.
"""

import gc
import importlib
import os
import sys
from collections import namedtuple
from pathlib import Path

import numba
import pytest

from tensortool.backends.cuda import startup
from tests import standin

HAS_DRIVER = standin.IS_ACTIVE or os.environ.get("TENSORTOOL_TEST_GPU")
ENVIRONMENT = {"NUMBA_ENABLE_CUDASIM": "0" if HAS_DRIVER else "1"}
SAMPLE = "test_commands.py", "test_families.py", "test_tables.py"

collect_ignore = [
    path
    for path in Path(__file__).parent.glob("test_*.py")
    if not HAS_DRIVER and path.name not in SAMPLE
]

if HAS_DRIVER:
    gc.set_threshold(100_000)  # Numba makes many objects, and little garbage

Launch = namedtuple("Launch", "kernel geometry stream")

# Numba and the back end choose the simulator when they are first imported. The variable is not
# left set, because other folders' tests must see the machine as it is.
with pytest.MonkeyPatch.context() as patch:
    for variable in ENVIRONMENT.items():
        patch.setenv(*variable)
    numba.config.reload_config()
    startup.start()
    importlib.import_module("tensortool.backends.cuda.backend")


@pytest.fixture(autouse=True)
def _cuda(monkeypatch):
    for variable in ENVIRONMENT.items():
        monkeypatch.setenv(*variable)
    # The simulator polls its threads, and would hold each of them up for the default 5 ms.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture(autouse=True)
def separate_allocations(request, monkeypatch):
    """Let no two arrays share an allocation, so that the stand-in checks the bounds of each."""
    if standin.IS_ACTIVE and "shared_allocations" not in request.fixturenames:
        monkeypatch.setattr("tensortool.backends.cuda.queues.Lane._find_room", lambda *_: None)
        monkeypatch.setattr("tensortool.backends.cuda.launch.TABLE_STORE_BYTES", 0)
    monkeypatch.setattr("tensortool.backends.cuda.launch._stores", {})


@pytest.fixture
def shared_allocations():
    """Leave tables and bands where the product puts them."""


@pytest.fixture
def gpu_bytes(monkeypatch, shared_allocations):
    """Give a function that sets the GPU's free memory, and so the size of its lanes."""
    from tensortool.backends.cuda import queues

    queues._lanes_of.cache_clear()
    yield lambda size: monkeypatch.setattr(queues.runtime, "free_bytes", lambda: size)
    queues._lanes_of.cache_clear()


@pytest.fixture
def trace(tmp_path, monkeypatch, shared_allocations):
    """Record the calls to the stand-in driver, also those of child processes."""
    if not standin.IS_ACTIVE:
        pytest.skip("needs the stand-in driver: .ci/on cuda")
    monkeypatch.setenv("STANDIN_TRACE", str(tmp_path / "trace"))
    return standin.Trace(tmp_path / "trace")


@pytest.fixture
def launches(monkeypatch):
    """Record the kernel, the geometry and the stream of every launch, planned afresh."""
    from tensortool.backends.cuda import launch, resident

    recorded, start = [], launch.Launch.start

    def record(self, queue, *addresses):
        recorded.append(Launch(self.kernel, self.geometry, queue.stream))
        start(self, queue, *addresses)

    monkeypatch.setattr(launch.Launch, "start", record)
    resident._schedule.cache_clear()
    yield recorded
    resident._schedule.cache_clear()
