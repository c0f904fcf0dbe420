"""Fits a Triton configuration to one model: the options to build it with, and how to serve it."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from engines.records.adapters import EMBEDDING
from engines.records.options import IN_JSON, OPEN, REPEATABLE, Options, parse_dim
from engines.records.report import Port, ReportedDim
from engines.sandbox.steps import Described
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.model_config import ModelConfig, TensorConfig, fits
from service.triton.profiles import Listed, listed_profiles
from service.triton.schema import Tensor, TritonConfig

_PRECISIONS = {"FP32": "model", "FP16": "fp16", "BF16": "bf16"}
_RANGE_OPTIONS = {"min_shapes", "opt_shapes", "max_shapes", "profiles"}
_USUAL_ROWS = 8
_ADAPTERS = {"tokenizer": "text", "preprocessor": "image"}


def sizes_of(port: Port) -> list[int]:
    """A shape as the protocol writes it, which cannot say that a rank is unknown."""
    dims = [None] if port.shape is None else port.shape
    return [dim if isinstance(dim, int) else -1 for dim in dims]


def type_name(port: Port) -> str:
    return "TYPE_STRING" if port.datatype == "BYTES" else f"TYPE_{port.datatype}"


def behind_adapter(
    model: Described, companions: Container[str], options: Mapping[str, Any]
) -> tuple[Described, Described]:
    """The ports that a configuration speaks of, and those of the graph that it bounds.

    With an adapter the first are what clients see, and it bounds none.
    """
    kinds = [kind for name, kind in _ADAPTERS.items() if name in companions]
    if not kinds:
        return model, model
    asked = Options.parse(
        {name: options[name] for name in ("pooling", "normalize") if name in options}
    )
    outputs = [
        port.model_copy(update={"shape": [None, *port.shape[1:]]}) if port.shape else port
        for port in model.outputs
    ]
    if asked.pooling or asked.normalize:
        outputs = [Port(name=EMBEDDING, datatype="FP32", shape=[None, None])]
    inputs = [Port(name=kinds[0], datatype="BYTES", shape=[None])]
    return Described(inputs=inputs, outputs=outputs, data=[]), Described(
        inputs=[], outputs=[], data=[]
    )


def fit_config(config: TritonConfig, model: Described, labels: dict[str, list[str]]) -> ModelConfig:
    """Raises BadRequest where the configuration contradicts the model."""
    batches, queue = config.max_batch_size > 0, config.dynamic_batching.default_queue_policy
    timeout = queue.default_timeout_microseconds if queue.timeout_action == "REJECT" else 0
    return ModelConfig(
        inputs=_fit_all("input", config.input, model.inputs, batches),
        outputs=_fit_all("output", config.output, model.outputs, batches),
        max_batch_size=_most_rows(config, model),
        max_queue_size=queue.max_queue_size or None,
        timeout_seconds=timeout / 1e6 or None,
        labels=labels,
        given=config.honoured(),
    )


def fit_options(
    config: TritonConfig, model: Described, served: ModelConfig, base: dict[str, Any]
) -> Options:
    """`base` has the options that hold unless the configuration says otherwise."""
    own: dict[str, Any] = config.own_options
    if "promote" in own:
        raise BadRequest(
            "The parameter tensorgate.promote has no meaning here, as version_policy decides "
            "which versions answer."
        )
    own |= {name: own[name].split() for name in REPEATABLE & own.keys()}
    own |= {name: _json(name, own[name]) for name in IN_JSON & own.keys()}
    own_dims = Options.parse({"dim": own.pop("dim", [])}).dim
    listed = [] if own.keys() & _RANGE_OPTIONS else listed_profiles(config, model.inputs)
    if listed:
        base = {name: value for name, value in base.items() if name not in {"dim", *_RANGE_OPTIONS}}
    options = base | _device_options(config) | _precision_options(config) | own
    implied = []
    if len(listed) > 1 or any("values" in each for profile in listed for each in profile.values()):
        options |= {"profiles": listed}
    elif not options.keys() & _RANGE_OPTIONS:
        shapes = _missing_shapes(config, model, served) | (listed[0] if listed else {})
        symbols = {port.name: port.shape or () for port in model.inputs}
        covered = {dim for name in shapes for dim in symbols[name]}
        implied = [
            dim for dim in _ranges(config, model, served) if parse_dim(dim)[0] not in covered
        ]
        options |= _as_shapes(shapes, symbols, {parse_dim(dim)[0] for dim in own_dims})
    dims = {parse_dim(dim)[0]: dim for dim in [*base.get("dim", []), *implied, *own_dims]}
    return Options.parse(options | {"dim": list(dims.values())})


def _json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadRequest(
            f"The parameter tensorgate.{name} must be JSON, but is not: {error}."
        ) from None


def _fit_all(
    side: str, tensors: list[Tensor], ports: list[Port], batches: bool
) -> dict[str, TensorConfig]:
    by_name, fitted = {port.name: port for port in ports}, {}
    for tensor in tensors:
        lead = f"The configuration's {side} {quote(tensor.name)}"
        if tensor.name in fitted:
            raise BadRequest(f"{lead} is listed twice.")
        if (port := by_name.get(tensor.name)) is None:
            raise BadRequest(f"{lead} is not among the model's {side}s: {quote_all(by_name)}.")
        if tensor.data_type not in ("TYPE_INVALID", type_name(port)):
            raise BadRequest(
                f"{lead} has the data_type {quote(tensor.data_type)}, but the model's is "
                f"{type_name(port)}."
            )
        fitted[tensor.name] = _fit(lead, tensor, port, batches)
    return fitted


def _fit(lead: str, tensor: Tensor, port: Port, batches: bool) -> TensorConfig:
    if not tensor.dims:
        if port.shape is None:
            raise BadRequest(f"{lead} needs dims, as the model gives it no shape.")
        return TensorConfig(shape=sizes_of(port))
    batch = [-1] if batches else []
    outer = inner = batch + tensor.dims
    if tensor.reshape:
        inner = batch + tensor.reshape.shape
    elif tensor.dims == [1] and port.shape is not None and len(port.shape) == len(batch):
        inner = batch  # Triton has no other way to write a scalar.
    if inner.count(-1) != outer.count(-1) or abs(math.prod(inner)) != abs(math.prod(outer)):
        raise BadRequest(
            f"{lead} has the dims {tensor.dims}, which cannot be reshaped to {inner[len(batch) :]}."
        )
    known = inner if port.shape is None else sizes_of(port)
    if not fits(inner, known):
        hint = " with the batch axis that max_batch_size adds" if batches else ""
        raise BadRequest(
            f"{lead} has the shape {inner}{hint}, but the model's is "
            f"{format_shape(port.shape or ())}."
        )
    merged = list(map(max, inner, known))
    if inner == outer:
        return TensorConfig(shape=merged)
    shape = TensorConfig(shape=outer, reshape=inner).to_client(merged)
    return TensorConfig(shape=list(shape), reshape=merged)


def _most_rows(config: TritonConfig, model: Described) -> int | None:
    if config.max_batch_size == 0:
        # Like Triton, take 0 at its word only where dims are given that have no batch axis.
        return 0 if any(tensor.dims for tensor in config.input + config.output) else None
    most = config.max_batch_size
    for port in _batched(model):
        if sizes_of(port)[:1] == [1]:
            most = 1  # Often a Reshape fixes it, which Triton learns only from a failed request.
        elif sizes_of(port)[:1] != [-1]:
            raise BadRequest(
                f"max_batch_size is {config.max_batch_size}, but the input {quote(port.name)} is "
                f"{format_shape(port.shape or ())} and has no batch axis; set it to 0."
            )
    return most


def _batched(model: Described) -> list[Port]:
    return [port for port in model.inputs if not port.optional]


def _ranges(config: TritonConfig, model: Described, served: ModelConfig) -> list[str]:
    """A `dim` option for each of the model's symbols that the configuration bounds."""
    ranges: dict[str, str] = {}
    for port in model.inputs:
        if (tensor := served.inputs.get(port.name)) and port.shape:
            pairs = zip(port.shape, tensor.model_shape, strict=True)
            ranges |= {dim: str(size) for dim, size in pairs if isinstance(dim, str) and size > 0}
    if most := served.max_batch_size:
        usual = _usual_rows(config, most)
        firsts = [port.shape[0] for port in _batched(model) if port.shape]
        ranges |= {dim: f"1:{usual}:{most}" for dim in firsts if isinstance(dim, str)}
    return [f"{symbol}:{sizes}" for symbol, sizes in ranges.items()]


def _missing_shapes(config: TritonConfig, model: Described, served: ModelConfig) -> Listed:
    """Inputs that the file gives no shape have no symbols, so they get theirs in full."""
    most = served.max_batch_size or 0
    rows = {"min": 1, "opt": _usual_rows(config, most), "max": most}
    return {
        port.name: {
            corner: [count, *tensor.model_shape[1:]] if most else tensor.model_shape
            for corner, count in rows.items()
        }
        for port in model.inputs
        if port.shape is None and (tensor := served.inputs.get(port.name))
    }


def _as_shapes(
    shapes: Listed, symbols: Mapping[str, Sequence[ReportedDim]], taken: Container[ReportedDim]
) -> dict[str, str]:
    """The `*_shapes` options. An axis whose symbol is `taken` is left to its `dim` option."""
    texts: dict[str, list[str]] = {}
    for name, corners in shapes.items():
        left = {axis for axis, dim in enumerate(symbols[name]) if dim in taken}
        for corner, sizes in corners.items():
            text = "x".join(str(OPEN if axis in left else size) for axis, size in enumerate(sizes))
            texts.setdefault(f"{corner}_shapes", []).append(f"'{name}':{text or 'scalar'}")
    return {option: ",".join(each) for option, each in texts.items()}


def _usual_rows(config: TritonConfig, most: int) -> int:
    return min(most, max(config.dynamic_batching.preferred_batch_size, default=0) or _USUAL_ROWS)


def _device_options(config: TritonConfig) -> dict[str, Any]:
    kinds = {group.kind for group in config.instance_group}
    if kinds == {"KIND_CPU"}:
        return {"target": "cpu"}
    options: dict[str, Any] = {"fallback": "auto"} if kinds == {"KIND_GPU"} else {}
    cores = {dla.device_id for group in config.instance_group for dla in group.secondary_devices}
    if cores:
        options |= {"placement": "dla-prefer", "dla_core": min(cores) if len(cores) == 1 else None}
    return options


def _precision_options(config: TritonConfig) -> dict[str, str]:
    if not (mode := config.tensorrt_parameters.get("precision_mode", "").strip().upper()):
        return {}
    if mode not in _PRECISIONS:
        raise BadRequest(
            f"Expected the precision_mode {', '.join(_PRECISIONS)}, but got {quote(mode)}; "
            f"for INT8, quantize the model with `tensorgate export --precision int8`."
        )
    return {"precision": _PRECISIONS[mode]}
