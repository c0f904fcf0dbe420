"""How many connections a process takes, and how long it keeps them."""

import resource
from contextlib import suppress

DRAIN_SECONDS, KEEP_ALIVE_SECONDS = 20, 75
_MOST_DESCRIPTORS, _OWN_DESCRIPTORS = 1 << 16, 1024


def make_room_for_connections() -> int:
    """Raise the limit on descriptors, and return how many the store and children can spare."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _MOST_DESCRIPTORS)
    return limit - min(limit // 4, _OWN_DESCRIPTORS)
