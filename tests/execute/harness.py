"""Giving the command an array in each way that it can arrive, and a function's arguments."""

import contextlib

import numpy as np

from tests.formats.files import npy_bytes, piped

# An archive's member is held whole; the others are read in pieces where they can be.
KINDS = ("file", "pipe", "pipe", "fortran", "swapped", "archive")


@contextlib.contextmanager
def input_of(array, kind, name="in"):
    """Give a path from which the command reads `array`. A file goes in the current directory."""
    if kind == "pipe":
        with piped(npy_bytes(array)) as path:
            yield path
    elif kind == "archive":
        np.savez(name, array)
        yield f"{name}.npz"
    else:
        if kind == "fortran":
            array = np.asfortranarray(array)
        elif kind == "swapped":
            array = array.astype(array.dtype.newbyteorder())
        np.save(name, array)
        yield f"{name}.npy"


def flags(**options):
    """Spell a function's keyword arguments as the command's options."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "return_indices":
            words += ["--indices", "indices.npy"] if value else []
        elif isinstance(value, bool):
            words += [flag] if value else []
        elif isinstance(value, tuple | list):
            words += [flag, "".join(f"{entry}," for entry in value)]
        else:
            words += [flag, value]
    return words


def output_of(cli, command, x, kind, **options):
    """Run a command on `x`, and return the array that it writes."""
    with input_of(x, kind) as path:
        result = cli(command, path, "-o", "out.npy", *flags(device="cpu", **options))
    assert result.status == 0, result.stderr
    return np.load("out.npy")
