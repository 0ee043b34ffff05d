"""Running an operator on files: one input, a directory, in bands, or on a cluster."""
