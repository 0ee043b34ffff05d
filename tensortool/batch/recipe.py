"""From a job's options and an input's spec to the steps for it."""

import contextlib
import functools
from typing import NamedTuple

from tensortool.batch.job import Job
from tensortool.core.pipeline import Step, result_of
from tensortool.core.spec import ArraySpec, Specs
from tensortool.errors import TensorToolError
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.reading import first_specs
from tensortool.formats.registry import is_stored
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.operator import Operator
from tensortool.ops.reshape import Rename


class Recipe(NamedTuple):
    """What a job does to every input of one spec."""

    # The steps that name and slice an input, and what they leave of it.
    reading: tuple[Step, ...]
    spec: ArraySpec
    # With its axes and sizes settled.
    operator: Operator
    steps: tuple[Step, ...]
    results: Specs
    notes: tuple[str, ...]


@functools.lru_cache(maxsize=256, typed=True)
def recipe_for(
    operator: Operator, options: AxisOptions, stored: ArraySpec, size_from: ArraySpec | None
) -> Recipe:
    """Work out the steps for an input.

    Cached, because the files of a directory and the arrays of a stream share a few specs.
    """
    notes: list[str] = []
    reading = options.reading_steps(stored)
    (spec,) = result_of(reading, (stored,))
    options.note_transformed_channels(stored.names, notes.append)
    operator, names = operator.for_file(spec, options, size_from, notes.append)
    if names != spec.names:
        reading, spec = (*reading, Rename(names)), spec._replace(names=names)
    steps = operator.steps(spec)
    return Recipe(reading, spec, operator, steps, result_of(steps, (spec,)), tuple(notes))


def read_size_from(path: str, job: Job) -> ArraySpec:
    """Describe the file whose size the result takes.

    --key and --frame are for the input, and for this file only if it has that part too.
    """
    options = job.read._replace(nodata=None)
    with naming_file_in_errors(f"{job.size_flag} {input_name(path)}"):
        if (options.key, options.frame) != (None, None) and is_stored(path):
            with contextlib.suppress(TensorToolError):
                return first_specs(path, options, 1)[0]
            options = options._replace(key=None, frame=None)
        return first_specs(path, options, 1)[0]
