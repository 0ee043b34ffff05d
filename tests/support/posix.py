"""For tests that cannot run on Windows."""

import os

import pytest


def needs_posix(what):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs {what}")


def skip_without_posix(what):
    if os.name != "posix":
        pytest.skip(f"needs {what}")
