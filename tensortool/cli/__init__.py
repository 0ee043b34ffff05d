"""The command line: a file per command, their shared options, and all that is printed."""
