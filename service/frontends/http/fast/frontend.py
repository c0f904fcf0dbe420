"""What all connections share."""

from collections.abc import Callable
from dataclasses import dataclass

from engines.errors import DeviceLost
from service.frontends.http.gate import Keys
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.serving.endpoint import Endpoint


@dataclass
class Frontend:
    find_endpoint: Callable[[str, str], Endpoint]  # By name and version. "" is the default one.
    keys: Keys
    limits: RequestLimits
    unrouted: Traffic  # Counts the requests that are refused before they reach an endpoint.
    on_device_lost: Callable[[DeviceLost], None]
