"""The file of --report: a line of JSON for each input."""

import contextlib
import json
import os
from typing import Any

import click

from tensortool.batch.job import Outcome
from tensortool.batch.outputs import make_folder
from tensortool.errors import FileError
from tensortool.system.output import write_errors
from tensortool.system.streams import DESCRIPTOR_PATHS, STANDARD_STREAM

_KEYS = {"input", "output", "status", "seconds"}  # of every line
_LONGEST_LINE = 1 << 20


def _is_own_file(path: str) -> bool:
    """Tell a file that a report replaces from one that the shell has opened, and may log to."""
    return (
        path != STANDARD_STREAM and not path.startswith(DESCRIPTOR_PATHS) and os.path.isfile(path)
    )


def check_replaceable(path: str) -> None:
    """Refuse to write a report over any file but an empty one or an earlier report."""
    if not _is_own_file(path):
        return
    with open(path, "rb") as file:
        first = file.readline(_LONGEST_LINE)
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if not first or set(json.loads(first)) >= _KEYS:
            return
    raise FileError(
        f"{path} exists and is not a report, so --report does not replace it",
        hint="give --report a name of its own, such as log.jsonl",
    )


class Report:
    """Writes outcomes, each at once, so that a job that is killed keeps its report.

    An earlier report stays until there is a first line, so a job that is refused leaves it.
    """

    def __init__(self, path: str) -> None:
        self._write_errors, self._is_old = write_errors(path), _is_own_file(path)
        # It may be in an output directory that no file has been written to yet.
        make_folder(os.path.dirname(path))
        with self._write_errors:
            self._file = click.open_file(path, "a", encoding="ascii")

    def add(self, outcome: Outcome) -> None:
        with self._write_errors:
            self.drop_old()
            print(json.dumps(_record(outcome)), file=self._file, flush=True)

    def drop_old(self) -> None:
        """Empty the file of an earlier report, once."""
        if self._is_old:
            self._is_old = False
            with self._write_errors:
                self._file.truncate(0)

    def close(self) -> None:
        # Leaving the block closes a file, but not standard output.
        with self._write_errors, self._file:
            pass


def _record(outcome: Outcome) -> dict[str, Any]:
    files = outcome.files
    record: dict[str, Any] = {"input": files.input, "output": files.output}
    if files.input_row is not None:
        record["row"] = files.input_row
    if files.indices_out:
        record["indices"] = files.indices_out
    record["status"] = outcome.status
    if outcome.error:
        record["error"] = str(outcome.error)
    if outcome.change:
        record |= outcome.change._asdict()
    record |= outcome.facts or {}
    if outcome.notes:
        record["notes"] = outcome.notes
    return record | {"seconds": round(outcome.seconds, 4)}
