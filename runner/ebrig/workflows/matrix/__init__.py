"""`ebrig matrix` and `ebrig ci`."""
