"""Unpooling a file's array by its index map."""

from typing import NamedTuple

from tensortool.errors import FormatError
from tensortool.formats.options import STANDARD_STREAM
from tensortool.formats.source import Source
from tensortool.jobs.bands.run import hold, run_unpool
from tensortool.jobs.failures import blaming, input_name
from tensortool.jobs.reference import Reference
from tensortool.jobs.work import Work
from tensortool.ops.max_unpool import Unpool, check_index_map
from tensortool.plan.axes import MOST_AXES, spatial_axes
from tensortool.plan.passes import Shape

# Piped values up to this size are held until the command that sends them has finished.
MOST_AWAITED_BYTES = 64 << 20


class Unpooling(NamedTuple):
    # With a file to take sizes from, its output size is one number and is replaced.
    unpool: Unpool

    @property
    def keeps_labels(self) -> bool:
        return False

    def run(self, work: Work) -> Shape:
        unpool, shape, reference = self.unpool, work.source.shape, work.files.reference
        if reference is None:
            axes = work.choose_axes(unpool)
        else:
            axes = self._pooled_axes(work, reference)
            sizes = reference.sizes(shape, work.names, axes, work.axis_options, work.note)
            unpool = unpool._replace(output_size=sizes)
        plan = unpool.plan(shape, work.source.dtype, axes)
        with work.running(plan) as settings:
            values, indices = _values_and_indices(work)
            check_index_map(plan, indices.shape, indices.dtype)
            to = work.destination(work.files.paths.output)
            run_unpool(plan, values, indices, to, settings, work.conversion)
        return plan.out_shape

    def _pooled_axes(self, work: Work, pooled_from: Reference) -> tuple[int, ...]:
        """Apply the rules to the array that was pooled, whose shape says more than the values'."""
        options, shape = work.axis_options, work.source.shape
        if len(pooled_from.shape) != len(shape):
            return work.choose_axes(self.unpool)
        work.names = work.names or pooled_from.names
        changed = pooled_from.differing_axes(shape)
        is_stated = options.axes or spatial_axes(work.names) or self.unpool.axis_count
        if is_stated or len(changed) < 2:
            axes, work.names = options.choose(self.unpool, pooled_from.shape, work.names, work.note)
            if is_stated:
                return axes
        else:
            axes = tuple(range(changed[0], changed[-1] + 1))[:MOST_AXES]
        # An axis that kept its length may have been pooled with `none`, or not at all.
        if set(changed) < set(axes):
            listed = ",".join(map(str, axes))
            work.note(f"the indices are read as flat over axes {listed}; --axes changes that")
            return axes
        return self.unpool.choose_axes(len(shape), changed, None)


def _values_and_indices(work: Work) -> tuple[Source, Source]:
    values, files, paths = work.source, work.files, work.files.paths
    assert paths.indices_in is not None
    if paths.indices_in == paths.input:
        values = hold(values)
    elif paths.input == STANDARD_STREAM and values.nbytes <= MOST_AWAITED_BYTES:
        # A pool earlier in the pipeline puts its index map in place only as it ends.
        values = hold(values)
        if following := next(files.sources(paths.input), None):
            files.put_back(paths.input, following)
    with blaming(f"--indices {input_name(paths.indices_in)}"):
        indices = next(files.sources(paths.indices_in), None)
        if indices is None:
            raise FormatError(
                "it ends without an index map for these values",
                hint="give the pool the same --indices",
            )
    return values, indices
