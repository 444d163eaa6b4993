"""Whether two builds gave the same bytes, and if not, why."""
