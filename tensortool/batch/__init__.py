"""Jobs on files: finding inputs, claiming outputs, and running each here or on a cluster."""
