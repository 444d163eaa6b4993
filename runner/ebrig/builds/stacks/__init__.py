"""`--stack`: what a run takes from an existing installation."""
