"""What Triton's clients are told of models. They take a null for a value, so there is none."""

from typing import Any

from pydantic import BaseModel

from engines.records.report import Port, unless_none
from service.lifecycle.parts import Lifecycle
from service.lifecycle.version import Version
from service.model_config import TensorConfig
from service.serving.endpoint import Endpoint
from service.serving.ensemble import ENSEMBLE
from service.triton.fitting import sizes_of, type_name
from service.triton.mounts import Repository

_PLATFORMS = {"tensorrt": "tensorrt_plan", "onnxruntime": "onnxruntime_onnx", ENSEMBLE: ENSEMBLE}


class IndexEntry(BaseModel):
    """A model that has never been read has only a name."""

    name: str
    version: str | None = unless_none()
    state: str | None = unless_none()
    reason: str | None = unless_none()


async def index(lifecycle: Lifecycle, repository: Repository) -> list[IndexEntry]:
    places = await repository.places()
    entries = list(map(_version_entry, lifecycle.models.all_versions()))
    for name in places.keys() - set(lifecycle.models.names()):
        reason = lifecycle.models.refusals().get(name)
        shown = name.encode(errors="replace").decode()  # A folder's name need not be UTF-8.
        entries.append(IndexEntry(name=shown, state=reason and "UNAVAILABLE", reason=reason))
    return sorted(entries, key=lambda entry: entry.name)


def _version_entry(version: Version) -> IndexEntry:
    if version.endpoint:
        state, reason = "READY", ""
    elif version.is_settled:
        state, reason = "UNAVAILABLE", version.outcome.error or version.state
    else:
        state, reason = "LOADING", version.state
    return IndexEntry(name=version.name, version=str(version.number), state=state, reason=reason)


def platform_of(endpoint: Endpoint) -> str:
    return _PLATFORMS[endpoint.traits.backend]


def served_inputs(endpoint: Endpoint) -> list[tuple[Port, list[int]]]:
    """Each with the shape that clients send."""
    return _shaped(endpoint.signature.inputs, endpoint.config.inputs)


def served_outputs(endpoint: Endpoint) -> list[tuple[Port, list[int]]]:
    listed = endpoint.config.outputs
    ports = [port for port in endpoint.signature.outputs if not listed or port.name in listed]
    return _shaped(ports, listed)


def _shaped(ports: list[Port], listed: dict[str, TensorConfig]) -> list[tuple[Port, list[int]]]:
    """In the configuration's order, since clients often go by position."""
    order = {name: place for place, name in enumerate(listed)}
    ports = sorted(ports, key=lambda port: order.get(port.name, len(order)))
    return [(p, listed[p.name].shape if p.name in listed else sizes_of(p)) for p in ports]


def model_config(endpoint: Endpoint) -> dict[str, Any]:
    """The fields that were given and are honoured, completed from the model."""
    given, most_rows = endpoint.config.given, endpoint.contract.max_batch_size

    def tensors(side: str, served: list[tuple[Port, list[int]]]) -> list[dict[str, Any]]:
        written = {tensor["name"]: tensor for tensor in given.get(side, [])}
        defaults = {"format": "FORMAT_NONE"} if side == "input" else {"label_filename": ""}
        return [
            defaults
            | ({"label_filename": "labels.txt"} if port.labels else {})
            | written.get(port.name, {})
            | {"name": port.name, "data_type": type_name(port)}
            | {"dims": shape[1:] if most_rows else shape}
            | ({"optional": bool(port.optional)} if side == "input" else {})
            for port, shape in served
        ]

    joins = most_rows and endpoint.signature.batched_inputs
    return (
        {"parameters": {}, **({"dynamic_batching": {}} if joins else {})}
        | given
        | {
            "name": endpoint.name,
            "platform": platform_of(endpoint),
            "backend": "" if endpoint.config.ensemble else endpoint.traits.backend,
            "max_batch_size": most_rows,
            "input": tensors("input", served_inputs(endpoint)),
            "output": tensors("output", served_outputs(endpoint)),
        }
    )
