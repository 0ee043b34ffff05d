"""Turning whatever went wrong into an error that names the file and the cause."""

import contextlib
from collections.abc import Iterator

from tensortool.errors import FileError, TensorToolError, TooLargeError
from tensortool.formats.options import STANDARD_STREAM


def input_name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


def as_failure(error: Exception) -> TensorToolError:
    if isinstance(error, TensorToolError):
        return error
    failure: TensorToolError
    if isinstance(error, MemoryError):
        failure = TooLargeError("there is not enough memory", hint="try a smaller size")
    elif isinstance(error, OSError) and error.strerror:
        where = "" if error.filename is None else f"{error.filename}: "
        failure = FileError(where + error.strerror)
    else:
        failure = TensorToolError(
            f"unexpected {type(error).__name__}: {error}",
            hint="this is a bug in tensortool; --verbose shows where it happened",
        )
    failure.__cause__ = error
    return failure


@contextlib.contextmanager
def naming_file_in_errors(name: str) -> Iterator[None]:
    """Put `name` before the message of any error from this block."""
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        import traceback

        # The failure outlives this file, and must not keep its arrays in memory.
        traceback.clear_frames(error.__traceback__)
        failure = as_failure(error)
        raise type(failure)(f"{name}: {failure.message}", failure.hint) from failure.__cause__
