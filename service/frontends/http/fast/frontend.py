"""What all connections share."""

from collections.abc import Callable
from dataclasses import dataclass

from engines.errors import DeviceLost
from service.frontends.http.gate import Hosts
from service.frontends.keys import Keys
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.serving.budget import Budget
from service.serving.endpoint import Endpoint


@dataclass
class Frontend:
    find_endpoint: Callable[[str, str], Endpoint]  # By name and version. "" is the default one.
    keys: Keys
    hosts: Hosts
    limits: RequestLimits
    budget: Budget
    most_connections: int
    # Where a request counts that is refused before it reaches an endpoint, by name and version.
    find_traffic: Callable[[str, str], Traffic]
    on_device_lost: Callable[[DeviceLost], None]
