"""Running a graph of jobs, as processes of this host or on a batch system."""
