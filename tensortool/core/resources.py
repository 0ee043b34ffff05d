"""What a job may use, and how it reports back. It loads without NumPy, for `--help`."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tensortool.errors import TooLargeError

Device = Literal["auto", "cpu", "cuda"]
# Tells the user something that they may not expect.
Note = Callable[[str], None]
# Given what is about to be held and its bytes, waits for that memory or refuses.
MakeRoom = Callable[[str, int], None]
# Called with the amount done so far, and the total.
Progress = Callable[[int, int], None]

DEFAULT_MAX_MEMORY = 4 << 30
# Smaller bands spend their time in Python, and larger ones leave the cache before writing.
LEAST_BAND_BYTES = 256 << 10
MOST_BAND_BYTES = 16 << 20


class Loss(str):
    """A note that something of the input is missing from the output.

    Where the output is to replace the input, it fails the file instead.
    """


class DeviceChoice(NamedTuple):
    """A device that work goes to from now on, and why."""

    # Never "auto".
    device: Device
    # Why, as a clause for verbose output.
    reason: str
    # What the user should hear even without asking.
    note: str | None = None


def ignore(*_: object) -> None:
    """The `Note` or `Progress` of a caller that does not listen."""


class Resources(NamedTuple):
    """The device, threads and memory of a job, and where its notes and progress go."""

    # A command's "auto" becomes a `Backend` that chooses as the job goes on.
    device: Device | Any = "auto"
    threads: int | None = None
    max_memory: int = DEFAULT_MAX_MEMORY
    note: Note = ignore
    progress: Progress = ignore

    @property
    def band_bytes(self) -> int:
        """The bytes that the input, results and tables of an ordinary band may take."""
        share = max(self.max_memory // 16, LEAST_BAND_BYTES)
        return min(MOST_BAND_BYTES, share, self.max_memory)

    @property
    def wide_band_bytes(self) -> int:
        """The bytes that a band may take if a smaller one would read its input many times over."""
        return min(9 * self.band_bytes // 2, self.max_memory)

    @property
    def flight_bytes(self) -> int:
        """The bytes that all the bands being worked on at once may take."""
        return min(9 * self.band_bytes, self.max_memory)


def describe_size(size: int) -> str:
    """Spell a number of bytes for people, such as `1.5 GiB`."""
    for power, unit in ((50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / (1 << power):.4g} {unit}"
    return f"{size} bytes"


def check_memory(what: str, size: int, max_memory: int) -> None:
    """Refuse to hold `size` bytes whole if that is over the limit."""
    if size > max_memory:
        raise TooLargeError(
            f"{what} needs {describe_size(size)} of memory, "
            f"over the limit of {describe_size(max_memory)}",
            hint="raise --max-memory if this machine has room",
        )
