"""Where a prepared picture lies in its result, so that boxes and points can follow it."""

from tensortool.core.coordinates import Coordinates, Ruler
from tensortool.core.pipeline import Pipeline, result_of


def placement(pipeline: Pipeline) -> dict[str, list[float]]:
    """Return the `scale` and `offset`, height first, from the input's coordinates to the result's.

    Rulers that count pixels are laid along the input, and read on the result.
    """
    spec = pipeline.inputs[0].spec
    rulers = tuple([Ruler(name, 1.0) if name in ("H", "W") else None for name in spec.names or ()])
    (result,) = result_of(pipeline.steps, (spec._replace(coordinates=Coordinates(rulers)),))
    assert result.coordinates is not None
    plane = sorted(filter(None, result.coordinates.rulers))
    return {
        "scale": [round(1 / ruler.spacing, 14) for ruler in plane],
        "offset": [round(-ruler.edge / ruler.spacing, 9) + 0.0 for ruler in plane],
    }
