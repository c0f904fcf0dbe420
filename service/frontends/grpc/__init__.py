"""The Open Inference Protocol over gRPC. All but this file needs the extra `grpc`."""

import os
from importlib.util import find_spec

_PACKAGES = {
    "grpc": "grpcio",
    "grpc_health": "grpcio-health-checking",
    "packaging": "packaging",
    "tritonclient": "tritonclient",
}

# gRPC reads these as it loads. Its own log lines are not JSON, and no child of ours uses it.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def missing_for_grpc() -> str | None:
    """The first package of the extra that is not installed."""
    return next((name for module, name in _PACKAGES.items() if not find_spec(module)), None)
