"""An array that has been found in an input, and not yet read."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensortool.core.resources import check_memory, describe_size
from tensortool.core.spec import Array
from tensortool.errors import FormatError, TensorToolError, TooLargeError
from tensortool.formats.metadata import Metadata


class Source:
    """Knows its shape, type and metadata from the headers; `read` fetches the values."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        metadata: Metadata,
        load: Callable[[], Array],
        max_memory: int,
    ) -> None:
        self.shape = shape
        self.dtype = dtype.newbyteorder("=")
        self.metadata = metadata
        self._load = load
        self._max_memory = max_memory

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        """Return the whole array in native byte order. It may be strided or read-only."""
        check_memory(f"an input of shape {self.shape}", self.nbytes, self._max_memory)
        try:
            return self._load()
        except MemoryError as error:
            raise TooLargeError(
                f"there is no room in memory for an input of {describe_size(self.nbytes)}"
            ) from error


@contextlib.contextmanager
def library_errors(failure: str) -> Iterator[None]:
    """Explain whatever a codec raises: on bad data, they raise errors of every class."""
    try:
        yield
    except (TensorToolError, BrokenPipeError):
        raise
    except MemoryError as error:
        raise TooLargeError(f"{failure}: there is no room in memory") from error
    except Exception as error:
        raise FormatError(f"{failure}: {str(error) or type(error).__name__}") from error
