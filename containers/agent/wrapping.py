"""Putting an observer around one of EasyBuild's functions."""

from agent.hints import Any, Callable


def wrap(owner, name, observer):
    # type: (Any, str, Callable[..., Any]) -> None
    """Calls go to observer(original, ...). A function that this release lacks is left alone."""
    original = getattr(owner, name, None)
    if original is None:
        return

    def wrapper(*args, **kwargs):
        # type: (*Any, **Any) -> Any
        return observer(original, *args, **kwargs)

    setattr(owner, name, wrapper)
