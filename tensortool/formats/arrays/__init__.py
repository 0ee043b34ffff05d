"""Formats that hold an array of any shape and type."""
