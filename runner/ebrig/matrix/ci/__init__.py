"""A matrix as a pipeline of a CI system."""
