"""The open files of one input."""

import contextlib
import functools
import os
from collections.abc import Iterator

from tensortool.batch.claiming import is_same_file
from tensortool.batch.job import Files, Job
from tensortool.batch.naming import make_folder
from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.errors import FileError
from tensortool.formats.io.output import Output
from tensortool.formats.reading import open_input
from tensortool.formats.registry import Format, format_named, format_of_suffix


class OpenFiles(contextlib.ExitStack):
    """Opens each file when it is first needed, and once for a whole stream of arrays."""

    def __init__(self, job: Job, files: Files, note: Note) -> None:
        super().__init__()
        self.job, self.files, self._note = job, files, note
        self._inputs: dict[str, Iterator[Input]] = {}
        self._outputs: dict[str, Output] = {}
        # Then the output is all that is left, so it keeps the metadata and is synced.
        self._replaces_input = job.may_replace and is_same_file(files.output, files.input)

    @property
    def _holds_mask(self) -> bool:
        write = self.job.write
        format = format_named(write.format) if write.format else format_of_suffix(self.files.output)
        return bool(format and format.holds_masks and not write.shades)

    def inputs(self, path: str) -> Iterator[Input]:
        if path not in self._inputs:
            options = self.job.read
            if options.applies_mask and not self._holds_mask:
                options = options._replace(applies_mask=False)
            if self._replaces_input:
                options = options._replace(keep_metadata=True)
            self._inputs[path] = self.enter_context(open_input(path, options, self._note))
        return self._inputs[path]

    def output(self, path: str, format: Format | None) -> Output:
        """With no format, the output is text."""
        if path not in self._outputs:
            begin = format.open_output if format else functools.partial(Output, is_text=True)
            try:
                output = begin(path)
            except FileError:
                # Trying first spares all but the first file of a folder a look at that folder.
                if not self.job.mirrors:
                    raise
                make_folder(os.path.dirname(path))
                output = begin(path)
            self._outputs[path] = self.enter_context(output)
        return self._outputs[path]

    def check_room_for_another(self) -> None:
        for output in self._outputs.values():
            if output.is_staged:
                raise FileError(
                    f"it holds several arrays, and their results cannot all go to {output.path}",
                    hint="write them to standard output, which may be redirected to a file",
                )

    def commit(self) -> None:
        """Put the outputs in place, the values last: a job that is resumed goes by them."""
        files, outputs = self.files, self._outputs
        if files.peaks:
            outputs[files.peaks].commit()
        indices = outputs[files.indices_out] if files.indices_out else None
        outputs[files.output].commit(indices, sync=self._replaces_input)
