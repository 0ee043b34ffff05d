"""Jobs on files: finding inputs, claiming outputs, and running a task for each input."""
