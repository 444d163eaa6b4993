"""From someone else's report to the closest build that this host can run, and a verdict on the two."""
