"""One file for each command: its options, and the operator that they make."""
