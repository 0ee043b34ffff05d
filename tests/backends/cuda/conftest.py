"""These tests run on the simulator, or on a real GPU when TENSORTOOL_TEST_GPU is set."""

import importlib
import os
import sys
from collections import namedtuple

import numba
import pytest

from tensortool.backends.cuda import startup

ENVIRONMENT = {"NUMBA_ENABLE_CUDASIM": "0" if os.environ.get("TENSORTOOL_TEST_GPU") else "1"}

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


@pytest.fixture
def launches(monkeypatch):
    """Record the kernel, the geometry and the stream of every launch, planned afresh."""
    from tensortool.backends.cuda import launch, resident, unpooling

    recorded = []

    def record(queue, kernel, geometry, *views):
        recorded.append(Launch(kernel, geometry, queue.stream))
        launch.launch(queue, kernel, geometry, *views)

    monkeypatch.setattr(resident, "launch", record)
    monkeypatch.setattr(unpooling, "launch", record)
    resident._schedule.cache_clear()
    yield recorded
    resident._schedule.cache_clear()
