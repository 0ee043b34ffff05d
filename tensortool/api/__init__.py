"""The public functions, and the kinds of array that they take."""
