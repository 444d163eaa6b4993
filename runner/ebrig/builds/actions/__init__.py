"""Step 3: the action of each node, whether it has to run, and what would stop it."""
