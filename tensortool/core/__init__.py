"""What every layer shares: specs, axes, boxes, coordinates, pipelines and resources."""
