"""`ebrig review`: a matrix with a cell for each pull request on each system."""
