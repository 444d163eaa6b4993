"""Submitting any command as a job of Slurm, and watching it."""
