"""Running a job on one input."""

import time

from tensortool.batch.failures import blaming, input_name
from tensortool.batch.job import Change, Files, Job, Outcome
from tensortool.errors import TensorToolError
from tensortool.jobs.device import DeviceChooser
from tensortool.jobs.task import Host, OpenFiles, Task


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
