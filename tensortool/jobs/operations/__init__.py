"""Each operator as a job runs it: choose the axes, make the plan, and hand it to the bands."""
