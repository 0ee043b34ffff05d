"""Geometry: from an operator's options and an input's shape to tables. Never sees data."""
