"""What one request, and the requests that wait, may cost."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class RequestLimits:
    """The flags of `tensorgate serve` explain each limit, and take their defaults from here."""

    request_bytes: int = 256 * MIB
    output_bytes: int = 1024 * MIB
    json_depth: int = 100
    rank: int = 32
    body_seconds: float = 60
    run_seconds: float = 300
    queue_requests: int = 1024
    queue_bytes: int = 512 * MIB
    queue_seconds: float = 0.5
    batch_rows: int = 64
