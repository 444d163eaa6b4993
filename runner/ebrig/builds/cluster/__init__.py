"""`--executor slurm`: one job plans a run on a compute node, and then each build has a job of its own."""
