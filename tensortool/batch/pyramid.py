"""The task of `pyramid`."""

import functools
from collections.abc import Callable
from typing import cast

from tensortool.api.pyramid import PyramidWriter, with_label_images
from tensortool.batch.resume import REPLACE_HINT, is_done
from tensortool.batch.task import Task
from tensortool.core.pipeline import Input
from tensortool.errors import FileError
from tensortool.formats import ome_zarr
from tensortool.formats.format import AS_STORED, WriteOptions
from tensortool.formats.read import first_specs
from tensortool.formats.registry import FormatEntry
from tensortool.ops.pyramid import BoundPyramid
from tensortool.system.output import Output


class PyramidTask(Task):
    """Writes the levels of an input, and then those of its label images."""

    def create(self) -> None:
        output = self.output(self.files.output, self._output_format()[0])
        self._execution = self._writer.start(output, self.executor)
        self._describe_levels()

    def write(self) -> None:
        super().write()
        reading = self.job.read._replace(threads=self.resources.threads)
        output = self._outputs[self.files.output]
        self._writer.write_label_images(self.files.input, reading, output, self.executor)

    @functools.cached_property
    def _writer(self) -> PyramidWriter:
        halving = cast(BoundPyramid, self.bound).halving
        path, (format, options) = self.files.output, self._output_format()
        return PyramidWriter(self.pipeline, halving, path, format, options, self.resources)

    def _bind(self, input: Input) -> None:
        is_image_store = self._in_place and input.format == "zarr"
        if is_image_store and input.levels and (input.label_images or list(input.levels())[1:]):
            raise FileError(
                "an OME-Zarr that has several levels, or label images, is not rewritten in place",
                hint="name another output",
            )
        super()._bind(input)

    def _describe_levels(self) -> None:
        self._describe(self._writer.levels[0][0])
        self._report["facts"] = {"levels": [spec.shape for spec, _ in self._writer.levels]}

    def _opener(self, format: FormatEntry) -> Callable[[str], Output]:
        return functools.partial(format.load().open_levels, options=self._output_format()[1])

    def _output_format(self) -> tuple[FormatEntry, WriteOptions]:
        format, options = super()._output_format()
        return format, with_label_images(options, self.pipeline.inputs[0], self.job.axes)

    def _is_done_already(self) -> bool:
        (format, options), levels = self._output_format(), self._writer.levels
        if not is_done(self.files, (levels[0][0],), 0, format, options):
            return False
        if not (found := format.load().count_levels(self.files.output)):
            # An image that has lost a level or a chunk is written again, but a plain store is not.
            (stored,) = first_specs(self.files.output, AS_STORED, 1)
            if stored.storage.flavor == ome_zarr.FLAVOR:
                return False
        if found != len(levels):
            raise FileError(
                f"the number of levels in {self.files.output} is {found}, "
                f"but this job writes {len(levels)}",
                REPLACE_HINT,
            )
        self._describe_levels()
        return True
