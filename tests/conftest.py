import signal

from hypothesis import HealthCheck, settings

# Under nohup, the commands that the tests hang up on would inherit its deafness.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# The same examples in every run, however busy the host is.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
