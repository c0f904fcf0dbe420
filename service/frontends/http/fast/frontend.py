"""What all connections share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from engines.errors import DeviceLost
from service.frontends.http.gate import Keys
from service.lifecycle.registry import Registry
from service.limits import RequestLimits
from service.metrics.traffic import Traffic


@dataclass
class Frontend:
    registry: Registry
    keys: Keys
    limits: RequestLimits
    unrouted: Traffic
    on_device_lost: Callable[[DeviceLost], None]
    codecs: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2, "codec"))
