"""Arrays and images in files, pipes and stores.

`reading` and `writing` are the ways in and out. `registry` and `options` load without NumPy, and a
format's libraries load only when a file of that format is met.
"""
