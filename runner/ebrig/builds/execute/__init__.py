"""Step 4: building each node that is not cached, in a container of its own."""
