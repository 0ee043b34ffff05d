"""Every error that tensortool raises on purpose, and how any other becomes one of them."""

import re
from contextlib import AbstractContextManager


class TensorToolError(Exception):
    """What was given and why it fails, with an optional hint at what to try instead.

    Both are written for the command, with flags. A caller in Python gets them with keywords.
    """

    def __init__(self, message: str, hint: str | None = None) -> None:
        self.message = message
        self.hint = hint
        self.respell()

    def respell(self) -> None:
        """Spell the flags as keywords, if this thread serves a call from Python."""
        if re.search(r"--|-o\b|or pipe", str(self)):
            from tensortool.hints import current_call

            if call := current_call():
                self.message = call.message(self.message)
                self.hint = self.hint and call.hint(self.hint)
        self.args = (self.message,)

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class OptionError(TensorToolError, ValueError):
    """An option that is wrong whatever the input."""


class OptionTypeError(OptionError, TypeError):
    """An option of the wrong type, such as a fractional size."""


class ShapeError(TensorToolError, ValueError):
    """Options that do not fit this input's shape or axis names."""


class DTypeError(TensorToolError, TypeError):
    """An element type that the operation does not take."""


class IndexMapError(TensorToolError, ValueError):
    """An index map that points outside the output."""


class FormatError(TensorToolError, ValueError):
    """Content that cannot be read, or data that the output format cannot hold."""


class FileError(TensorToolError, OSError):
    """A file, pipe or connection that cannot be opened, read or written."""


class TooLargeError(TensorToolError, ValueError, MemoryError):
    """An array that does not fit in memory, or within a stated limit."""


class DeviceError(TensorToolError, OSError):
    """A device that is missing or has failed."""


class LostPixelsError(ValueError):
    """Damage to part of a picture. With --lenient, the rest can be read."""


def as_failure(error: Exception) -> TensorToolError:
    """Turn any exception into one of ours, with a message for the user."""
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


# These two are classes because a generator would take three times as long, for each file.
class naming_file_in_errors(AbstractContextManager[None]):
    """Puts `name` before the message of any error from its block."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, BrokenPipeError):
            return
        import traceback

        # The failure outlives this file, and must not keep its arrays in memory.
        traceback.clear_frames(error.__traceback__)
        failure = as_failure(error)
        named = type(failure)(failure.message, failure.hint)
        named.message = f"{self._name}: {named.message}"  # a name is never respelt
        named.args = (named.message,)
        raise named from failure.__cause__


class library_errors(AbstractContextManager[None]):
    """Turns any error of a codec into a `FormatError`. On bad data, they raise every class."""

    def __init__(self, failure: str) -> None:
        self._failure = failure

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, TensorToolError | BrokenPipeError):
            return
        if isinstance(error, MemoryError):
            raise TooLargeError(f"{self._failure}: there is no room in memory") from error
        hint = "--lenient takes what can be decoded" if isinstance(error, LostPixelsError) else None
        raise FormatError(f"{self._failure}: {str(error) or type(error).__name__}", hint) from error
