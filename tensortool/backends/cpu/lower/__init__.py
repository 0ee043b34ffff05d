"""From a plan and its arrays' strides to a `Program`: tables, tiles, and a kernel per pass."""
