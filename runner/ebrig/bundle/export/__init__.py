"""`ebrig export`: from a run directory to a bundle or an image."""
