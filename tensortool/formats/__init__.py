"""Arrays and pictures in files, pipes and stores.

`read` and `write` are the ways in and out. `format` says what every format offers, and `registry`
finds the one for a file. Those two load without NumPy, and a format's libraries load only when a
file of that format is met. A new format is one module and one row of the registry.
"""
