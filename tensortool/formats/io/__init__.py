"""Bytes in and out: files and pipes to read, and outputs that appear whole or not at all."""
