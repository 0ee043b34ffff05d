"""The operators, which turn options into steps, their Python functions, and most of the steps."""
