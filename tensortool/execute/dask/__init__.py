"""Running steps on Dask arrays. A task makes one chunk, by the step's part for that box."""
