"""A run's use of remote caches: its images, and pulls and pushes beside its builds."""
