"""The open files of one input."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Self

from tensortool.batch.claims import is_same_file
from tensortool.batch.job import Files, Job
from tensortool.batch.outputs import make_folder
from tensortool.core.pipeline import Input
from tensortool.core.resources import Resources
from tensortool.errors import FileError
from tensortool.formats.options import ReadOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import Format, format_named, format_of_suffix
from tensortool.system.output import Output


class OpenFiles:
    """Opens each file when it is first needed, and once for a whole stream of arrays."""

    def __init__(self, job: Job, files: Files, resources: Resources) -> None:
        self.job, self.files, self._resources = job, files, resources
        # What is being read. It is closed before a commit: Windows cannot replace an open file.
        self.reading = contextlib.ExitStack()
        self._inputs: dict[str, Iterator[Input]] = {}
        self._outputs: dict[str, Output] = {}
        # Then the output is all that is left, so it keeps the metadata and is synced.
        self.replaces_input = job.may_replace and is_same_file(files.output, files.input)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for output in self._outputs.values():
            output.__exit__()

    def inputs(self, path: str) -> Iterator[Input]:
        if path not in self._inputs:
            options = _read_options(
                self.job.read,
                self._resources.threads,
                self._uses_mask,
                self.replaces_input and path == self.files.input,
            )
            opening = open_input(path, options, self._resources.note)
            self._inputs[path] = self.reading.enter_context(opening)
        return self._inputs[path]

    @property
    def _uses_mask(self) -> bool:
        """Whether the output shows an input's mask, or holds it."""
        write = self.job.write
        format = format_named(write.format) if write.format else format_of_suffix(self.files.output)
        return write.shades or bool(format and format.holds_masks)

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
            self._outputs[path] = output
        return self._outputs[path]

    def check_room_for_another(self) -> None:
        for output in self._outputs.values():
            if output.has_temporary:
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
        outputs[files.output].commit(indices, sync=self.replaces_input)


@functools.lru_cache(maxsize=16)
def _read_options(
    options: ReadOptions, threads: int | None, uses_mask: bool, is_replaced: bool
) -> ReadOptions:
    return options._replace(
        threads=threads,
        applies_mask=options.applies_mask and uses_mask,
        keep_metadata=options.keep_metadata or is_replaced,
        in_place=is_replaced,
    )
