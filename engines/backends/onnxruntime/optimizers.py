"""Turns off those of ONNX Runtime's default optimizations that change what a graph computes."""

import onnxruntime as ort

# A session's `disabled_optimizers` replaces this list, so whoever gives that must include it.
UNSOUND = (
    "DoubleQDQPairsRemover",  # Merges two roundings into one, with a scale that neither has.
    "WeightBiasQuantization",  # Rounds weights and biases that the file keeps as floats.
    "DivMulFusion",  # Takes (1 / a) * b for b / a in integers too, and loses the 1's axes.
    "NoopElimination",  # Takes an FP64 constant for 0 or 1 if it rounds to that in FP32.
    "GatherToSliceFusion",  # Takes a range of indices from -2 to 2 for an empty slice.
    "MatMulScaleFusion",  # Scales after the product, which may have overflowed by then.
    "Pad_Fusion",  # In 1.23, drops the zeros that a MaxPool should see.
)


def keep_results(options: "ort.SessionOptions") -> None:
    options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(UNSOUND))
    # A MatMul with quantized weights would round its other factor to INT8. Level 1 is FP32.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
