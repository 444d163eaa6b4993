"""What is kept in the cache directory from one run to the next."""
