"""Each library's way to resize, one file a library."""
