"""What every layer shares: boxes, axes, specs, the protocols of a pipeline, and threads."""
