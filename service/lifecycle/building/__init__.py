"""Takes one model through check, build and verification. Stored outcomes are keyed by this code."""

from pathlib import Path

from engines import fingerprint
from engines.backends.host import Host
from service.lifecycle.building.run import BuildRun, OnChange, loadables
from service.store.catalog import key_of

__all__ = ["BuildRun", "OnChange", "host_key", "loadables"]


def host_key(host: Host) -> str:
    """Two hosts with the same key get the same outcome from any model."""
    return key_of(host.identity(), fingerprint.of_source(Path(__file__).parent))
