"""What is asked of the operating system: threads, streams, signals and atomic outputs."""
