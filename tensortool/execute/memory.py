"""Running steps on whole arrays, in the memory of the host or of a GPU."""

from collections.abc import Iterable
from typing import Any

from tensortool.backends.devices import backend_for
from tensortool.backends.memory import paste
from tensortool.core.boxes import whole
from tensortool.core.pipeline import Step
from tensortool.core.resources import Resources


def run(
    steps: Iterable[Step], arrays: tuple[Any, ...], resources: Resources, out: Any = None
) -> tuple[Any, ...]:
    """Return the results of the last step. Its values are written into `out` if that is given."""
    backend = backend_for(arrays[0], resources.device)
    if out is None:
        for step in steps:
            arrays = step.run(arrays, backend, resources)
        return arrays
    *earlier, last = steps
    (values,) = last.run(run(earlier, arrays, resources), backend, resources, (out,))
    if values is not out:
        paste(values, out, whole(values.shape))
    return (out,)
