"""The operators: records of options, which `binding.bind` turns into steps for an input."""
