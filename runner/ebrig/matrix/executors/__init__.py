"""Running each cell's build: on this host, or as a job of Slurm."""
