"""From a kernel's name to its machine code, which is compiled once and kept on disk."""
