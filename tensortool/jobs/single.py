"""Running a job on one input."""

import threading
import time
from collections.abc import Callable

from tensortool.backends.devices import Choice, choose_device
from tensortool.errors import TensorToolError
from tensortool.jobs.failures import blaming, input_name
from tensortool.jobs.job import Change, Files, Job, Outcome
from tensortool.jobs.task import Host, OpenFiles, Task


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


def run_file(job: Job, files: Files, host: Host | None = None) -> Outcome:
    """Transform every array of an input. A failure is returned; only a closed pipe is raised."""
    host = host or Host(DeviceChooser(job.device))
    started, tell = time.perf_counter(), host.note
    notes: dict[str, None] = {}

    def note(text: str) -> None:
        notes[text] = None
        tell(text)

    try:
        with blaming(input_name(files.input)):
            outcome = _transform(job, files, host._replace(note=note))
    except TensorToolError as error:
        outcome = Outcome(files, error)
    return outcome._replace(notes=tuple(notes), seconds=time.perf_counter() - started)


def _transform(job: Job, paths: Files, host: Host) -> Outcome:
    change, count = None, 0
    with OpenFiles(job, paths, host.note) as files:
        while source := next(files.sources(paths.input), None):
            files.check_room_for_another()
            task = Task(job, host, files, source)
            shape = job.operation.run(task)
            change = change or Change(
                source.shape, str(source.dtype), shape, str(task.written_dtype)
            )
            count += 1
        files.commit()
    return Outcome(paths, change=change, arrays=count, is_shaded=job.write.changes_values)
