"""For tests that are written for POSIX."""

import os
import re

import pytest


def needs_posix(what):
    return pytest.mark.skipif(os.name != "posix", reason=f"needs {what}")


def skip_without_posix(what):
    if os.name != "posix":
        pytest.skip(f"needs {what}")


def as_on_posix(result):
    """Respell the paths and line ends in a command's text."""
    if os.name == "posix":
        return result
    stdout = re.sub(rb"\\+", b"/", result.stdout).replace(b"\r\n", b"\n")
    return result._replace(stdout=stdout, stderr=result.stderr.replace(os.sep, "/"))
