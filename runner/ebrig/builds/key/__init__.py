"""Step 3: each node's image, cache key and cache state, and what would stop its build."""
