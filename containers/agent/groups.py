"""The user's groups. A rootless container cannot have their ids, so its group file says who is in them."""

import grp
import os
import pwd

from agent.events import Events, text
from agent.hints import Any, List, Optional, Set
from agent.wrapping import wrap


def join():
    # type: () -> None
    """For hooks that test for membership."""
    wrap(os, "getgroups", _as_listed)


def _as_listed(original):
    # type: (Any) -> List[int]
    user = pwd.getpwuid(os.getuid()).pw_name
    listed = {each.gr_gid for each in grp.getgrall() if user in each.gr_mem}
    return sorted(listed) or original()


def report_lookups(events):
    # type: (Events) -> None
    """The answer may decide the build, so the host checks that its key has it."""
    asked = set()  # type: Set[str]

    def look_up(original, name):
        # type: (Any, str) -> Any
        if name not in asked:
            asked.add(name)
            events.emit("group", name=text(name))
        return original(name)

    wrap(grp, "getgrnam", look_up)


def of(easyconfig, configured):
    # type: (Any, Optional[str]) -> Optional[str]
    """The one that EasyBuild gives the installation. An easyconfig may add a message to its name."""
    group = easyconfig["group"] or configured
    return text(group[0] if isinstance(group, tuple) else group) if group else None
