"""Where a prepared picture lies in its result, so that boxes and points can follow it."""

from collections.abc import Sequence
from typing import Any

from tensortool.batch.job import Files, Job, Outcome
from tensortool.batch.transform import transform_file
from tensortool.core.coordinates import Coordinates, Ruler
from tensortool.core.pipeline import Pipeline, Sink, result_of
from tensortool.core.resources import Resources
from tensortool.execute.run import Executor


def transform_and_place(
    job: Job, files: Files, resources: Resources, executor: Executor, **others: Any
) -> Outcome:
    """Like `transform_file`, and give the report the first array's `scale` and `offset`."""
    facts: dict[str, list[float]] = {}

    def execute_and_place(pipeline: Pipeline, sinks: Sequence[Sink], given: Resources) -> None:
        facts.update(facts or _placement(pipeline))
        executor(pipeline, sinks, given)

    outcome = transform_file(job, files, resources, execute_and_place, **others)
    return outcome if outcome.error else outcome._replace(facts=facts)


def _placement(pipeline: Pipeline) -> dict[str, list[float]]:
    """Lay rulers that count pixels along the input, and read them on the result."""
    spec = pipeline.inputs[0].spec
    rulers = tuple([Ruler(name, 1.0) if name in ("H", "W") else None for name in spec.names or ()])
    (result,) = result_of(pipeline.steps, (spec._replace(coordinates=Coordinates(rulers)),))
    assert result.coordinates is not None
    plane = sorted(filter(None, result.coordinates.rulers))
    return {
        "scale": [round(1 / ruler.spacing, 14) for ruler in plane],
        "offset": [round(-ruler.edge / ruler.spacing, 9) + 0.0 for ruler in plane],
    }
