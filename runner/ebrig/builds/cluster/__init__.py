"""A run on a batch system, with a job for its planning and one for each build."""
