"""Turns off those of ONNX Runtime's default optimizations that change what a graph computes.

Those that are worth having stay on: engines/rewrites/repairs/unfused.py steers around their faults.
"""

import onnxruntime as ort

# A session's `disabled_optimizers` replaces this list, so whoever gives that must include it.
UNSOUND = (
    "DoubleQDQPairsRemover",  # Merges two roundings into one, with a scale that neither has.
    "WeightBiasQuantization",  # Rounds weights and biases that the file keeps as floats.
    "NoopElimination",  # Takes an FP64 constant for 0 or 1 if it rounds to that in FP32.
    "GatherToSliceFusion",  # Takes a range of indices from -2 to 2 for an empty slice.
    "MatMulScaleFusion",  # Scales after the product, which may have overflowed by then.
    "AttentionFusion",  # Takes every number in a mask for 0 or 1.
)


def keep_results(options: "ort.SessionOptions") -> None:
    options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(UNSOUND))
    # A MatMul with quantized weights would round its other factor to INT8. Level 1 is FP32.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
