"""Every error that tensortool raises on purpose."""


class TensorToolError(Exception):
    """What was given and why it fails, with an optional hint at what to try instead."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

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
