"""`ebrig shell`: a failed build's container again."""
