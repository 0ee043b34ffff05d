"""Running the band machinery on small arrays, with budgets small enough to cut them up."""

import contextlib

import numpy as np

from tensortool.formats.io.output import Output
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.reading import open_input
from tensortool.jobs.bands.run import hold
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.sinks import Destination
from tests.formats.files import npy_bytes, piped

KINDS = ("file", "pipe", "pipe", "fortran", "swapped", "held")


@contextlib.contextmanager
def source_of(array, kind, path):
    if kind == "fortran":
        array = np.asfortranarray(array)
    elif kind == "swapped":
        array = array.astype(array.dtype.newbyteorder())
    with contextlib.ExitStack() as stack:
        if kind in ("pipe", "held"):
            path = stack.enter_context(piped(npy_bytes(array)))
        else:
            path.write_bytes(npy_bytes(array))
        source = next(stack.enter_context(open_input(path, ReadOptions(), print)))
        yield hold(source, Settings()) if kind == "held" else source


@contextlib.contextmanager
def destination(path):
    with Output(path) as output:
        yield Destination(output, Metadata(), WriteOptions(), print)
        output.commit()


def tiny_settings(rng):
    return Settings(threads=int(rng.integers(1, 4)), most_band_bytes=int(2 ** rng.uniform(5, 13)))
