"""What formats share: a source and a sink for codecs that work on a whole array, and errors."""

import contextlib
from collections.abc import Callable, Iterator

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.resources import describe_size
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, TensorToolError, TooLargeError


class DecodedSource(Source):
    """An array that can only be decoded whole, and so is one chunk. Every read decodes it."""

    access = Access.CHUNKED

    def __init__(self, spec: ArraySpec, decode: Callable[[], Array]) -> None:
        self.spec, self.chunks, self._decode = spec, spec.shape, decode

    def read(self, box: Box, out: Array | None = None) -> Array:
        try:
            # Indexing a 0-d array would give a scalar.
            return self._decode()[box] if box else self._decode()
        except MemoryError as error:
            raise TooLargeError(
                f"there is no room in memory for an input of {describe_size(self.spec.nbytes)}"
            ) from error


class EncodedSink(Sink):
    """Takes an array that can only be encoded whole, as one chunk."""

    def __init__(self, spec: ArraySpec, encode: Callable[[Array], None]) -> None:
        self.chunks, self._encode = spec.shape, encode

    def write(self, box: Box, values: Array) -> None:
        self._encode(values)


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
