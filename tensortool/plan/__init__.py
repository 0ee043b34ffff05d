"""From options and an input's shape to plans: which samples each output reads, and how."""
