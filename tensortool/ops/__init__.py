"""The operators: records of options, which `operator.bind` turns into steps for an input."""
