"""Opens a session on the CUDA provider, and never on the CPU in its place."""

from pathlib import Path

import onnxruntime as ort

from engines.backends.cuda import NAME
from engines.backends.cuda.failures import sort_error, what_is_missing
from engines.backends.cuda.libraries import load_libraries
from engines.backends.cuda.needs import Needs
from engines.backends.machine import Gpu
from engines.backends.onnxruntime.session import CANNOT_LOAD, FATAL_ONLY
from engines.errors import MachineFault, ModelRefused

# Its kernel reads the table of positions without a look at the sequence's length.
_UNSAFE_FUSIONS = ["EmbedLayerNormFusion"]


def open_session(
    model: Path | bytes, options: "ort.SessionOptions", gpu: Gpu, needs: Needs
) -> "ort.InferenceSession":
    """Its arena may hold the weights, and half of the memory that they leave."""
    load_libraries()
    ort.set_default_logger_severity(FATAL_ONLY)
    settings = {
        "device_id": gpu.index,
        # Without it, convolutions lose the tensor cores in FP16 and BF16 too.
        "use_tf32": int(needs.only_half_convolves),
        "cudnn_conv_algo_search": "HEURISTIC",
        "gpu_mem_limit": (gpu.memory_bytes + needs.weight_bytes) // 2,
    }
    # The arena grows by doubling, which would waste as much again as the weights take.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    # A pattern is one large block for each set of shapes, and those break up the arena.
    options.enable_mem_pattern = False
    try:
        session = ort.InferenceSession(
            model,
            options,
            [(NAME, settings)],
            enable_fallback=False,
            disabled_optimizers=_UNSAFE_FUSIONS,
        )
    except Exception as error:  # Its exception types share no base.
        raise sort_error(error, ModelRefused, CANNOT_LOAD) from None
    if NAME not in session.get_providers():
        raise MachineFault(f"The CUDA provider does not start.{what_is_missing()}")
    return session
