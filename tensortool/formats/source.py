"""What formats share: a source and a sink for codecs that work on a whole array, and errors."""

from collections.abc import Callable

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Sink, Source
from tensortool.core.resources import describe_size
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, TensorToolError, TooLargeError


class LostPixelsError(ValueError):
    """Damage that has spared some of a picture."""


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


class library_errors:  # a generator would take three times as long, several times for each file
    """Turns any error of a codec into a `FormatError`. On bad data, they raise every class."""

    def __init__(self, failure: str) -> None:
        self._failure = failure

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, TensorToolError | BrokenPipeError):
            return
        if isinstance(error, MemoryError):
            raise TooLargeError(f"{self._failure}: there is no room in memory") from error
        hint = "--lenient takes what can be decoded" if isinstance(error, LostPixelsError) else None
        raise FormatError(f"{self._failure}: {str(error) or type(error).__name__}", hint) from error
