"""GitHub: its repositories through git, and its comments and gists through its API."""
