from hypothesis import HealthCheck, settings

# The same examples in every run, however busy the host is.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
