"""Files that are shared between runs, or that a container wrote."""
