"""The steps that are not plans: they change an array's shape, types, colours or frame."""
