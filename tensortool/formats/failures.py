"""Turning whatever went wrong into an error that names the file and the cause."""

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


class naming_file_in_errors:  # a generator would take three times as long, for each file
    """Puts `name` before the message of any error from its block."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, BrokenPipeError):
            return
        import traceback

        # The failure outlives this file, and must not keep its arrays in memory.
        traceback.clear_frames(error.__traceback__)
        failure = as_failure(error)
        message = f"{self._name}: {failure.message}"
        raise type(failure)(message, failure.hint) from failure.__cause__
