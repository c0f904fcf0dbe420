"""Asks the builder for a placement on the DLA, and reads back the one that it made."""

import json
import re
from dataclasses import dataclass

from engines.backends.build_request import BuildRequest
from engines.backends.machine import Machine
from engines.backends.tensorrt.layers import Layer
from engines.backends.tensorrt.library import Log, start, tidy, trt
from engines.backends.tensorrt.plans import BuildRefused
from engines.records.report import Finding, NodePlacement, Placement

_LOGGED = re.compile(r"\[(Dla|Gpu)Layer\] (?:[A-Z_0-9]+: )?(.*)")
_SPAN = re.compile(r"\{ForeignNode\[(.*?)\.\.\.(.*)\]\}")
# A fused layer is named like `PWN(PWN(a), b + c) || d` or `{ForeignNode[a...b]}`.
_JOINTS = re.compile(r"\{ForeignNode\[|\]\}|\.\.\.|PWN\(| \+ | \|\| |, ")
_USE_PREFER = "Use placement=dla-prefer, which lets such nodes run on the GPU."


@dataclass(frozen=True)
class _Compiled:
    """The names of a plan's layers. On the DLA, each is a whole loadable."""

    dla: list[str]
    gpu: list[str]


def without_dla(request: BuildRequest, machine: Machine) -> tuple[Placement, list[Finding]]:
    """The placement where there is no core. TensorRT would build for the GPU without a word."""
    lack = f"{machine.release.title} finds no DLA core on this machine"
    if request.placement.policy == "dla-only":
        fix = "Build on a Jetson Orin that has a DLA, or use placement=dla-prefer."
        raise BuildRefused([Finding(severity="error", code="no-dla", message=f"{lack}.", fix=fix)])
    moved = dict.fromkeys(_asked_of_dla(request.placement), f"{lack}.")
    warning = Finding(severity="warning", code="no-dla", message=f"{lack}, so none is used.")
    return _confirm(request, moved, loadables=0), [warning]


def assign_devices(
    network: "trt.INetworkDefinition",
    config: "trt.IBuilderConfig",
    layers: list[Layer],
    placement: Placement,
) -> set[int]:
    """Ask for the predicted devices, and return the indices of the layers that stay on the GPU."""
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = 0  # The plan runs on any core: which one is settled at load.
    # Even dla-only needs this, for constants and reformats. The read-back enforces that policy.
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    nodes = {name for name, node in placement.nodes.items() if node.device == "gpu"}
    on_gpu = {index for index, layer in enumerate(layers) if layer.node in nodes}
    for index in on_gpu:
        config.set_device_type(network.get_layer(index), trt.DeviceType.GPU)
    return on_gpu


def read_back(
    plan: bytes, log: Log, layers: list[Layer], request: BuildRequest
) -> tuple[Placement, list[Finding]]:
    """Where the nodes really are, with a finding for each one that TensorRT moved."""
    strict = request.placement.policy == "dla-only"
    compiled = _from_log(log) or _from_inspector(plan)
    if compiled is None:
        message = "Neither TensorRT's log nor its inspector tells where the nodes run."
        placement, findings = request.placement, [_unmet(strict, "dla-unconfirmed", message)]
    else:
        nodes = _nodes_on_gpu(compiled, layers)
        asked = _asked_of_dla(request.placement)
        moved = {n: _why_moved(n, log) for n in asked if n in nodes or not compiled.dla}
        placement = _confirm(request, moved, len(compiled.dla))
        findings = [
            _unmet(strict, "dla-fallback", why, node=node, op=request.operators.get(node))
            for node, why in moved.items()
        ]
    if strict and findings:
        raise BuildRefused(findings)
    return placement, findings


def _asked_of_dla(placement: Placement) -> list[str]:
    return [name for name, node in placement.nodes.items() if node.device == "dla"]


def _from_log(log: Log) -> _Compiled | None:
    found = [match.groups() for line in log.placements if (match := _LOGGED.search(line))]
    dla, gpu = (
        list(dict.fromkeys(name.strip() for device, name in found if device == wanted))
        for wanted in ("Dla", "Gpu")
    )
    return _Compiled(dla, gpu) if found else None


def _from_inspector(plan: bytes) -> _Compiled | None:
    """The log's wording is no interface. This is one, but it has to load the plan."""
    runtime = start(trt.Runtime)
    runtime.DLA_core = 0
    engine = runtime.deserialize_cuda_engine(plan)
    inspector = None if engine is None else engine.create_engine_inspector()
    if inspector is None:
        return None
    try:
        text = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        found = [(layer["LayerType"], layer["Name"]) for layer in json.loads(text)["Layers"]]
    except (ValueError, KeyError, TypeError):
        return None
    return _Compiled(
        dla=[name for kind, name in found if kind == "DLA"],
        gpu=[name for kind, name in found if kind not in ("DLA", "Reformat")],
    )


def _nodes_on_gpu(compiled: _Compiled, layers: list[Layer]) -> set[str | None]:
    """A loadable names only its ends, so the DLA's nodes are those that the GPU does not have."""
    on_gpu = _spanned(compiled.gpu, layers) - _spanned(compiled.dla, layers)
    for name in compiled.gpu:
        parts = _JOINTS.split(name)
        on_gpu.update(parts, (part.rstrip(")") for part in parts))
    return {layer.node for layer in layers if not layer.is_helper and layer.name in on_gpu}


def _spanned(names: list[str], layers: list[Layer]) -> set[str]:
    """The layers between the two ends of each `{ForeignNode[first...last]}`."""
    order = {layer.name: index for index, layer in enumerate(layers)}
    spanned: set[str] = set()
    for span in filter(None, map(_SPAN.search, names)):
        first, last = order.get(span[1].split(" + ")[0]), order.get(span[2].split(" + ")[0])
        if first is not None and last is not None:
            spanned.update(layer.name for layer in layers[first : last + 1])
    return spanned


def _why_moved(node: str, log: Log) -> str:
    mention = re.compile(rf"(?<![\w/]){re.escape(node)}(?![\w/])")
    said = next((tidy(w) for w in log.warnings if "DLA" in w and mention.search(w)), None)
    return f"TensorRT moved it to the GPU{f': {said}' if said else ''}."


def _confirm(request: BuildRequest, moved: dict[str, str], loadables: int) -> Placement:
    asked = request.placement
    lost = sum(request.work.get(node, 0.0) for node in moved)
    corrections = {node: NodePlacement(device="gpu", reason=why) for node, why in moved.items()}
    # A node that gave way to several is on the DLA only if all of them are.
    for node in filter(request.origins.__contains__, moved):
        if (whole := request.origins[node][0]) in asked.nodes and whole not in request.operators:
            corrections[whole] = corrections[node]
    return Placement(
        policy=asked.policy,
        confirmed=True,
        dla_subgraphs=loadables,
        dla_work_share=max(asked.dla_work_share - lost, 0.0) if loadables else 0.0,
        nodes=asked.nodes | corrections,
    )


def _unmet(strict: bool, code: str, message: str, **place: str | None) -> Finding:
    if strict:
        return Finding(severity="error", code=code, message=message, fix=_USE_PREFER, **place)
    return Finding(severity="warning", code=code, message=message, **place)
