"""Running steps band by band, in a bounded amount of memory. A band is one box of the result."""
