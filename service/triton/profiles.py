"""Reads the profiles that a configuration gives to ONNX Runtime's TensorRT accelerator."""

import math
from collections import Counter
from typing import Any

from engines.records.options import listed_shapes
from engines.records.report import Port
from engines.text import quote_all
from service.errors import BadRequest
from service.triton.schema import PROFILE_PARAMETERS, TritonConfig

# One profile, as the option `profiles` has it.
Listed = dict[str, dict[str, Any]]


def listed_profiles(config: TritonConfig, inputs: list[Port]) -> list[Listed]:
    """An input that is named again starts the next profile.

    ONNX Runtime also wants the inner tensors at which it cuts a graph. Those are passed over,
    since their ranges follow from the inputs'.
    """
    ports = {port.name: port for port in inputs}
    profiles: dict[int, Listed] = {}
    for corner, key in PROFILE_PARAMETERS.items():
        try:
            shapes = list(listed_shapes(config.tensorrt_parameters.get(key, "").strip()))
        except ValueError as error:
            raise BadRequest(f"The parameter {key}: {error}.") from None
        if shapes and not any(name in ports for name, _ in shapes):
            raise BadRequest(
                f"The parameter {key} names {quote_all(dict(shapes))}, but the inputs are "
                f"{quote_all(ports)}."
            )
        seen: Counter[str] = Counter()
        for name, sizes in shapes:
            if name in ports:
                profiles.setdefault(seen[name], {}).setdefault(name, {})[corner] = sizes
                seen[name] += 1
    return [
        {
            name: {"values": corners} if _are_values(corners, ports[name]) else corners
            for name, corners in profile.items()
        }
        for profile in profiles.values()
    ]


def _are_values(corners: dict[str, list[int]], port: Port) -> bool:
    """For a shape tensor, the same syntax gives the elements."""
    sizes = [dim for dim in port.shape or () if isinstance(dim, int)]
    return (
        port.datatype in ("INT32", "INT64")
        and sizes == port.shape
        and len(sizes) <= 1
        and all(len(given) == math.prod(sizes) for given in corners.values())
        and any(given != sizes for given in corners.values())
    )
