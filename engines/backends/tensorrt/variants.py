"""Every call that only some releases have. `Release` tells where each may be made."""

from collections.abc import Collection, Mapping
from typing import Any

from engines.backends.tensorrt.library import trt
from engines.errors import MachineFault
from engines.text import quote


def set_precisions(
    network: "trt.INetworkDefinition",
    config: "trt.IBuilderConfig",
    dynamic_ranges: Mapping[str, float],
    on_gpu: Collection[int],
) -> None:
    """Tell a weakly typed builder what the graph's types would have. Needs `has_weak_typing`."""
    config.set_flag(trt.BuilderFlag.FP16)
    if dynamic_ranges:
        config.set_flag(trt.BuilderFlag.INT8)
    else:
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        outputs = [layer.get_output(output) for output in range(layer.num_outputs)]
        tensors += outputs
        if layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE):
            config.set_flag(trt.BuilderFlag.INT8)
        # The FP16 flag would also reach the nodes that were kept in FP32 because they overflow.
        elif not dynamic_ranges and index in on_gpu and layer.num_inputs and outputs:
            ends = layer.get_input(0), outputs[0]
            if all(end is not None and end.dtype == trt.DataType.FLOAT for end in ends):
                layer.precision = trt.DataType.FLOAT
    for tensor in tensors:
        if tensor.dtype == trt.DataType.BF16:
            config.set_flag(trt.BuilderFlag.BF16)
        limit = dynamic_ranges.get(tensor.name)
        if limit is not None and not tensor.set_dynamic_range(-limit, limit):
            raise MachineFault(f"TensorRT refuses the range {limit} of {quote(tensor.name)}.")


def adjust_for_dla(parser: "trt.OnnxParser") -> None:
    """Needs `adjusts_for_dla`."""
    parser.set_flag(trt.OnnxParserFlag.ADJUST_FOR_DLA)


def diagnose_plan(runtime: "trt.Runtime", plan: bytes) -> list[str]:
    """The names of the faults that a plan's header shows. Needs `judges_plans`."""
    _, found = runtime.get_engine_validity(plan)
    faults = trt.EngineInvalidityDiagnostics.__members__
    return [name for name, bit in faults.items() if int(found) & int(bit)]


def create_kernel_cache(engine: "trt.ICudaEngine", stored: bytes, kept: list[object]) -> Any:
    """A cache with the stored kernels if they suit this machine, or None. Needs `compiles_at_load`.

    What must outlive the cache is added to `kept`.
    """
    config = engine.create_runtime_config()
    cache = None if config is None else config.create_runtime_cache()
    kept.append(config)
    if cache is not None and stored:
        cache.deserialize(stored)  # It stays empty if it refuses them.
    return cache


def create_compiling_context(
    engine: "trt.ICudaEngine", cache: Any, capture: bool, kept: list[object]
) -> "trt.IExecutionContext | None":
    """A context that shares its kernels, and may replay CUDA graphs. Needs `compiles_at_load`.

    What must outlive the context is added to `kept`.
    """
    config = engine.create_runtime_config()
    if config is None:
        return None
    kept.append(config)
    if cache is not None:
        config.set_runtime_cache(cache)
    if capture:
        config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
    return engine.create_execution_context(config)
