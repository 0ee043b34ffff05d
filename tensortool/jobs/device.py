"""One device for all the files of a job."""

import threading
from collections.abc import Callable

from tensortool.backends.devices import Choice, choose_device


class DeviceChooser:
    """Chooses a job's device when first called, by the size of that work, and keeps to it."""

    def __init__(self, requested: str, tell: Callable[[Choice], None] = lambda choice: None):
        self._requested = requested
        self._tell = tell
        self._choice: Choice | None = None
        self._lock = threading.Lock()

    def __call__(self, work_bytes: int) -> str:
        with self._lock:
            if self._choice is None:
                self._choice = choose_device(self._requested, work_bytes)
                self._tell(self._choice)
            return self._choice.device
