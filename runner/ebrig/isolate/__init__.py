"""`ebrig isolate`: proving which difference between two builds makes one of them fail."""
