"""A quick sample of what `python -m tests.formats.fuzz` does at length."""

import os
import signal
import sys

import pytest

from tests.formats import fuzz

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")


def test_a_damaged_file_gives_a_result_or_a_clean_error(tmp_path):
    outcomes = dict(fuzz.campaign(cases=250, seed=0, keep=tmp_path))
    clean = {fuzz.READ, fuzz.REFUSED}
    assert not {tmp_path / name: fault for name, fault in outcomes.items() if fault not in clean}
    assert {outcome for name, outcome in outcomes.items() if "whole" not in name} == clean


def misbehave(how):
    while how == "loop":
        pass
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    return len(bytes(fuzz.MOST_BYTES if how == "swell" else 0))


def test_the_fuzzer_outlives_its_cases():
    with fuzz.Child(misbehave) as child:
        assert "MemoryError" in child.run("swell")
        assert child.run("loop", seconds=0.01) == "a hang"
        assert child.run("crash") == f"a crash with status {-signal.SIGSEGV}"
