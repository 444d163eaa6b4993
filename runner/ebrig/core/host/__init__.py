"""Facts about the machine that ebrig runs on."""
