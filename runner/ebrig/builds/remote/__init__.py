"""A run's use of remote caches: pulling and pushing its images, and pushing its entries."""
