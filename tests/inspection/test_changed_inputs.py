"""An input that changes while it is looked at is named, once, in the error."""

import os

import numpy as np
import pytest

from tensortool.inspection.statistics import Statistics


@pytest.mark.parametrize("changed", ["a.npy", "b.npy"])
@pytest.mark.parametrize(("command", "status"), [("compare", 2), ("info", 1)])
def test_the_error_names_the_input_that_changed(command, status, changed, cli, monkeypatch):
    for name in ("a.npy", "b.npy"):
        np.save(name, np.ones(5))
    # Both commands sum up values while their inputs are open.
    times = iter(range(100))
    monkeypatch.setattr(Statistics, "add", lambda *_: os.utime(changed, (0, next(times))))
    result = cli(command, "a.npy", "b.npy")
    assert result.status == status
    assert f"{changed}: it was changed" in result.stderr
    assert result.stderr.count(".npy") == 1
