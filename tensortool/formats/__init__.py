"""Arrays and images in files and pipes.

`reading.open_input` and `writing.write_array` are the ways in and out. `table` and `options` load
without NumPy, and a format's libraries load only when a file of that format is met.
"""
