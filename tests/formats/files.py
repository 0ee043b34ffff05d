"""Short ways for tests to read, write and make files."""

import io
import os
import threading
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image

from tensortool.formats.io.output import Output
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.reading import open_input
from tensortool.formats.writing import write_array


def load_all(path, notes=None, **options):
    """Return every array with its metadata, and check what each source promised."""
    results = []
    with open_input(path, ReadOptions(**options), ([] if notes is None else notes).append) as found:
        for source in found:
            array = source.read()
            assert (array.shape, array.dtype) == (source.shape, source.dtype)
            assert array.dtype.isnative
            assert source.metadata.axes is None or len(source.metadata.axes) == array.ndim
            results.append((array, source.metadata))
    return results


def load(path, notes=None, **options):
    (result,) = load_all(path, notes, **options)
    return result


def save(path, array, metadata=None, **options):
    """Write an array, and return the notes as one text."""
    notes = []
    with Output(path) as output:
        write_array(output, array, metadata or Metadata(), WriteOptions(**options), notes.append)
        output.commit()
    return "\n".join(notes)


def named(axes, **fields):
    return Metadata(axes=tuple(axes), **fields)


def noise(shape, dtype="uint8", seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return random.normal(size=shape).astype(dtype)


def gradient(height=24, width=32):
    """A smooth RGB picture with no symmetry, which lossy formats keep well."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([y * 255 // height, x * 255 // width, (x + y) * 2]).astype(np.uint8)


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def pillow_bytes(array, format, **settings):
    file = io.BytesIO()
    Image.fromarray(array).save(file, format, **settings)
    return file.getvalue()


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@contextmanager
def piped(data):
    """Give the path of a pipe that delivers `data`."""
    reader, writer = os.pipe()

    def feed():
        with suppress(BrokenPipeError), open(writer, "wb") as file:
            file.write(data)

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
        thread.join()
