"""Built software in one file, with a manifest of what it holds and needs."""
