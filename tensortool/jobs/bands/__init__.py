"""Reading, computing and writing an array band by band, in a bounded amount of memory."""
