"""Building on many systems: the matrix file, its cells, their executors, the report, CI pipelines."""
