"""Short ways for tests to read, write and make files."""

import io
import os
import threading
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
from PIL import Image

from tensortool.core.boxes import whole
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import ArraySpec
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import output_format


def read_whole(found, resources):
    """Return an input's array, and check what its source and steps promised."""
    stored, spec = found.source.spec, found.spec
    check_memory(f"an input of shape {spec.shape}", spec.nbytes, resources.max_memory)
    arrays = (found.source.read(whole(stored.shape)),)
    assert (arrays[0].shape, arrays[0].dtype) == (stored.shape, stored.dtype)
    for step in found.steps:
        arrays = step.run(arrays, None, resources)
    (array,) = arrays
    assert (array.shape, array.dtype) == (spec.shape, spec.dtype)
    assert array.dtype.isnative
    assert spec.names is None or len(spec.names) == array.ndim
    return array


def load_all(path, notes=None, **options):
    """Return every array with its spec."""
    options = ReadOptions(**options)
    note = ([] if notes is None else notes).append
    resources = Resources(max_memory=options.max_memory, note=note)
    with open_input(path, options, note) as inputs:
        return [(read_whole(found, resources), found.spec) for found in inputs]


def load(path, notes=None, **options):
    (result,) = load_all(path, notes, **options)
    return result


def save(path, array, spec=None, **options):
    """Write an array, and return the notes as one text. Its shape and type override the spec's."""
    from tensortool.formats.write import write_array

    notes, options = [], WriteOptions(**options)
    spec = (spec or described())._replace(shape=array.shape, dtype=array.dtype)
    resources = Resources("cpu", max_memory=options.max_memory, note=notes.append)
    with output_format(os.fspath(path), options.format).load().open_output(path) as output:
        write_array(output, array, spec, options, resources)
        output.commit()
    return "\n".join(notes)


def described(**fields):
    """Return a spec for `save`, which fills in the shape and type."""
    return ArraySpec((), np.dtype(np.uint8), **fields)


def named(axes, **fields):
    return described(names=tuple(name or None for name in axes) or None, **fields)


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


def _open_pipe(path, *arguments):
    """Stand in for /dev/fd, which Windows lacks."""
    is_pipe = path.startswith("pipe-")
    return open(os.dup(int(path.removeprefix("pipe-"))) if is_pipe else path, *arguments)


@contextmanager
def piped(data):
    """Give the path of a pipe that delivers `data`."""
    reader, writer = os.pipe()

    def feed():
        with suppress(OSError), open(writer, "wb") as file:
            file.write(data)

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        if os.name == "posix":
            yield f"/dev/fd/{reader}"
        else:
            with mock.patch("tensortool.system.streams.open", _open_pipe, create=True):
                yield f"pipe-{reader}"
    finally:
        os.close(reader)
        thread.join()
