"""From inputs through steps to sinks: at once if that is small, and otherwise in bands."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensortool.backends.devices import backend_for, paced, paste
from tensortool.core import boxes
from tensortool.core.boxes import Box, whole
from tensortool.core.pipeline import (
    Access,
    ArraySink,
    ArraySource,
    Input,
    Pipeline,
    Sink,
    Source,
    Step,
)
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, Arrays, ArraySpec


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


class Execution:
    """A pipeline on its way into its sinks: call `compute` and `write` in turn, or `run`.

    A large one goes band by band, and so does all of its work in `write`.
    """

    def __init__(self, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> None:
        self.pipeline, self.sinks, self.resources = pipeline, sinks, resources
        if pipeline.nbytes > resources.max_memory:
            for number, (sink, spec) in enumerate(zip(sinks, pipeline.specs, strict=True)):
                if _takes_whole(sink, spec):
                    _check_result(spec, resources, is_index_map=number > 0)
        self._in_bands = needs_bands(pipeline, sinks, resources)
        self._arrays: Arrays = ()

    def compute(self) -> None:
        if not self._in_bands:
            arrays = _read_all(self.pipeline, self.resources)
            self._arrays = run(self.pipeline.steps, arrays, self.resources)

    def write(self) -> None:
        if self._in_bands:
            progress = paced(self.resources.device, self.resources.progress)
            self.resources = self.resources._replace(progress=progress)
            self.write_bands()
        else:
            results, self._arrays = self._arrays, ()
            for sink, result in zip(self.sinks, results, strict=True):
                sink.write(boxes.whole(result.shape), result)
        for sink in self.sinks:
            sink.finish()

    def write_bands(self) -> None:
        # A small array is done before this would be imported.
        from tensortool.execute.bands.segments import write_bands

        box = boxes.whole(self.pipeline.specs[0].shape)
        write_bands(self.pipeline, self.sinks, self.resources, box)

    def run(self) -> None:
        self.compute()
        self.write()


class Executor:
    """Starts pipelines in this process. A job's own may wait for memory, or use a cluster."""

    def start(self, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> Execution:
        return Execution(pipeline, sinks, resources)

    def reserve(self, size: int) -> None:
        """Wait until so many bytes may be held, where memory is shared with other workers."""


LOCAL = Executor()


def scan(pipeline: Pipeline, look: Callable[[Box, Arrays], None], resources: Resources) -> None:
    """Show `look` every part of the results once, in whatever order reads them best."""
    if pipeline.nbytes > resources.band_bytes:
        from tensortool.execute.bands.segments import scan_bands

        scan_bands(pipeline, look, resources)
    elif pipeline.nbytes:
        results = run(pipeline.steps, _read_all(pipeline, resources), resources)
        look(boxes.whole(results[0].shape), results)


def needs_bands(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> bool:
    """Tell whether to work in bands: not if the job is small, or both ends are held whole."""
    if pipeline.nbytes <= resources.band_bytes:
        return False
    specs = pipeline.specs
    is_read_whole = all(is_one_chunk(input.source) for input in pipeline.inputs)
    return specs[0].size > 0 and not (is_read_whole and all(map(_takes_whole, sinks, specs)))


def hold(pipeline: Pipeline, resources: Resources, executor: Executor = LOCAL) -> Pipeline:
    """Run a pipeline into memory, and return one that reads its results from there."""
    specs = pipeline.specs
    for number, spec in enumerate(specs):
        _check_result(spec, resources, is_index_map=number > 0)
    sinks = [ArraySink(spec) for spec in specs]
    executor.start(pipeline, sinks, resources).run()
    sources = (ArraySource(sink.array, spec) for sink, spec in zip(sinks, specs, strict=True))
    return Pipeline(tuple(map(Input, sources)))


def read(input: Input, resources: Resources) -> Array:
    """Return all of an input as one array, which may be strided or read-only."""
    if input.steps and not is_one_chunk(input.source):
        # The steps may need only a small part of the source.
        (input,) = hold(Pipeline((input,)), resources).inputs
    return _read_whole(input, resources)


def memory_needed(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> int:
    """Estimate the bytes that an `Execution` holds at once."""
    if pipeline.nbytes <= resources.band_bytes:
        return pipeline.nbytes
    held = [input.source.spec for input in pipeline.inputs if is_one_chunk(input.source)]
    for sink, spec in zip(sinks, pipeline.specs, strict=True):
        if isinstance(sink, ArraySink) or _takes_whole(sink, spec):
            held.append(spec)
    return min(pipeline.nbytes, sum([spec.nbytes for spec in held]) + resources.flight_bytes)


def is_one_chunk(source: Source) -> bool:
    return source.access is Access.CHUNKED and source.chunks == source.spec.shape


def _takes_whole(sink: Sink, spec: ArraySpec) -> bool:
    return sink.chunks == spec.shape


def _read_all(pipeline: Pipeline, resources: Resources) -> Arrays:
    return tuple([_read_whole(input, resources) for input in pipeline.inputs])


def _read_whole(input: Input, resources: Resources) -> Array:
    stored = input.source.spec
    check_memory(f"an input of shape {stored.shape}", stored.nbytes, resources.max_memory)
    box, steps = boxes.whole(stored.shape), input.steps
    if steps and input.source.access is not Access.FORWARD and not is_one_chunk(input.source):
        # A slice needs only a part, and the rest may be far away.
        (part,) = steps[0].result((stored,))
        if 0 < part.size < stored.size:
            box, first = steps[0].crop(boxes.whole(part.shape))
            steps = (first, *steps[1:])
    values: Array = input.source.read(box)
    return run(steps, (values,), resources)[0] if steps else values


def _check_result(spec: ArraySpec, resources: Resources, is_index_map: bool) -> None:
    what = f"{'an index map' if is_index_map else 'a result'} of shape {spec.shape}"
    check_memory(f"{what}, which has to be held whole,", spec.nbytes, resources.max_memory)
