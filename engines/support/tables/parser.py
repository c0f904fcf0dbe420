"""The limits of NVIDIA's ONNX parser, which all the targets share."""

import numpy as np

from engines.support.conditions import (
    attention,
    control_flow,
    layout,
    misreadings,
    operators,
    quantization,
    reversal,
)
from engines.support.limits import (
    Absent,
    AtMost,
    Attribute,
    Condition,
    Constant,
    Ignored,
    Limit,
    OneOutput,
    Rank,
    Stored,
)
from engines.support.tables.advice import EXPAND, QUANTIZE_SYMMETRICALLY
from engines.support.tables.sources import OBSERVED, PARSER_CHECKS, PARSER_IMPORTERS, PARSER_TABLE

POOLS = "AveragePool LpPool MaxPool"
QDQ = "QuantizeLinear DequantizeLinear"
REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
FOR_INFERENCE = "Export the model for inference: in PyTorch, call model.eval() first."
FIXED_SIZES = "Export the model with these sizes fixed."
ADD_AN_AXIS = "Add axes of size 1 with Unsqueeze before this node, and Squeeze them after it."

# fmt: off
_ARITHMETIC = [
    Condition("Add And Div Equal Gemm Greater Less Max Mean Min Mul Or Pow PRelu Sub Sum Xor",
              operators.old_broadcasting, code="unsupported-opset", source=OBSERVED,
              fix="Convert the model to opset 9 or later, which repair=true does."),
    Rank("Gemm", 2, 2, inputs=(0, 1), source=PARSER_IMPORTERS, fix="Use MatMul and Add."),
    Condition("Mod", operators.floored_remainder, code="unsupported-attribute",
              source=PARSER_IMPORTERS, fix="Write it as x - Floor(x / y) * y."),
    Condition("Einsum", operators.einsum_letters, code="unsupported-attribute",
              source=PARSER_CHECKS, fix="Write the equation in lower-case letters."),
    Constant("CumSum", 1, "axis", source=PARSER_TABLE),
    AtMost("TopK", 1, "K", 3840, source=PARSER_TABLE,
           fix="Keep K within 3840: lower it, or narrow the range that it follows."),
    Condition("Hardmax", layout.dynamic_hardmax_axis, code="needs-static-shape",
              source=PARSER_TABLE, fix=FIXED_SIZES),
    Attribute("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "dtype", (1, 10),
              source=PARSER_CHECKS, fix="Draw in FP32 (dtype 1), and cast the result."),
    Ignored("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "seed", (),
            severity="warning", source=PARSER_TABLE,
            fix="Pass the noise as an input if it must be repeatable."),
    Stored("STFT", 1, "frame_step", source=PARSER_TABLE),
    Stored("STFT", 2, "window", source=PARSER_TABLE),
    Stored("STFT", 3, "frame_length", source=OBSERVED),
    Condition("STFT", operators.complex_signal, code="unsupported-input", source=PARSER_TABLE,
              fix="Transform the real and imaginary parts apart, and combine the results."),
]

_LAYERS = [
    Condition("Conv ConvTranspose", layout.dynamic_kernel, code="needs-static-shape",
              source=OBSERVED, fix=FIXED_SIZES),
    Rank(f"Conv ConvTranspose {POOLS}", 3, 5, source=PARSER_TABLE,
         fix="Fold the outer spatial axes into the batch with Reshape."),
    Attribute(POOLS, "dilations", (1,), source=PARSER_TABLE,
              fix="Pool without dilation, over strided Slices of the input."),
    Condition("Slice", reversal.least_end, code="unsupported-value", source=OBSERVED,
              fix="Give it a nearer end, such as -2**31, which repair=true does."),
    Condition(POOLS, operators.huge_window, code="unsupported-attribute", source=OBSERVED,
              fix="Use a global pool or a reduction, or pool in two steps."),
    Attribute("LpNormalization LpPool", "p", (1, 2), source=PARSER_CHECKS,
              fix="Write the norm out with Abs, Pow and a sum."),
    OneOutput("MaxPool", source=PARSER_TABLE, fix="Export the model without the pool's indices."),
    Attribute("LRN", "size", range(1, 16, 2), source=OBSERVED,
              fix="Use an odd size, or write it out with Pad, AveragePool and Div."),
    Rank("InstanceNormalization", 3, source=OBSERVED, fix=ADD_AN_AXIS),
    Attribute("BatchNormalization", "training_mode", (0,), source=PARSER_CHECKS, fix=FOR_INFERENCE),
    OneOutput("LayerNormalization", source=PARSER_TABLE, fix=EXPAND),
    Stored("Dropout", 2, "training_mode", source=PARSER_TABLE, fix=FOR_INFERENCE),
    Condition("Dropout", operators.training_dropout, code="unsupported-value", source=PARSER_TABLE,
              fix=FOR_INFERENCE),
    Condition("GRU LSTM RNN", operators.unequal_directions, code="unsupported-attribute",
              source=PARSER_TABLE, fix="Use one forward and one reverse layer, and Concat."),
    Attribute("LSTM", "input_forget", (0,), source=PARSER_TABLE,
              fix="Store the negated input gate as the forget gate, and set input_forget=0."),
]

_ATTENTION = [
    OneOutput("Attention", source=PARSER_TABLE, fix=EXPAND),
    Absent("Attention", 4, "past_key", source=PARSER_TABLE, fix=EXPAND),
    Attribute("Attention", "softcap", (0,), source=PARSER_TABLE, fix=EXPAND),
    Attribute("Attention", "softmax_precision", (), source=OBSERVED, fix=EXPAND),
    Rank("TensorScatter", 4, 4, source=PARSER_TABLE, fix="Use ScatterND."),
    Attribute("TensorScatter", "axis", (-2, 2), source=PARSER_TABLE, fix="Use ScatterND."),
    Attribute("TensorScatter", "mode", ("linear",), source=OBSERVED, fix="Use ScatterND."),
    Condition("TensorScatter", attention.cache_is_not_a_port, code="unsupported-input",
              source=OBSERVED, fix="Use ScatterND."),
]

_LAYOUT = [
    Constant("Squeeze Unsqueeze", 1, "axes", source=PARSER_TABLE),
    Constant("OneHot", 1, "depth", source=PARSER_TABLE),
    Condition("EyeLike", layout.dynamic_shape, code="needs-static-shape", source=PARSER_TABLE,
              fix="Compare two Ranges with Equal, or export the model with these sizes fixed."),
    Condition("GatherND", layout.dynamic_index_depth, code="needs-static-shape", source=OBSERVED,
              fix=FIXED_SIZES),
    Condition("Scatter ScatterElements", layout.more_indices_than_data, code="unsupported-size",
              source=OBSERVED, fix="Scatter in several steps, or use ScatterND."),
    Attribute("ScatterND", "reduction", ("none",), source=PARSER_TABLE,
              fix="If the indices do not repeat, combine with GatherND first and then scatter."),
    Condition("Split", layout.split_with_empty_parts, code="unsupported-attribute",
              source=OBSERVED, fix="Give the sizes of the parts in the split input."),
    Attribute("Resize", "antialias", (0,), source=PARSER_TABLE,
              fix="Export with antialias=False if the model allows it, or resize in the caller."),
    Attribute("Resize", "keep_aspect_ratio_policy", ("stretch",), source=PARSER_TABLE,
              fix="Work out the final sizes in the export, and pass those."),
    Attribute("Resize", "coordinate_transformation_mode",
              ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric",
               "align_corners"),
              source=PARSER_TABLE, fix="Use one of these modes, or GridSample."),
    Condition("Resize", layout.shifted_nearest, code="unsupported-attribute",
              source=PARSER_CHECKS, fix="Use half_pixel with round_prefer_ceil."),
    Condition("Resize", layout.computed_scales_with_axes, code="needs-constant",
              source=PARSER_TABLE, fix="Make the scales an initializer."),
    Condition("Resize Upsample", layout.interpolated_outer_axis, code="unsupported-value",
              source=PARSER_IMPORTERS, fix="Transpose the resized axes to the end, and back."),
]

_CONTROL_FLOW = [
    Condition("If", control_flow.unequal_branch_ranks, code="unsupported-rank", source=PARSER_TABLE,
              fix="Give both branches one rank. In PyTorch, squeeze() on a dynamic axis makes "
                  "such an If: index the axis instead."),
    Condition("Loop", control_flow.growing_state, code="needs-static-shape", source=PARSER_TABLE,
              fix="Carry a buffer of the final size, or return the pieces as a scan output."),
    Condition("Loop", control_flow.scan_without_count, code="unsupported-input", source=OBSERVED,
              fix="Give the Loop a trip count."),
]

_QUANTIZATION = [
    Condition(QDQ, quantization.unsigned_or_asymmetric, code="unsupported-quantization",
              source=PARSER_TABLE, fix=QUANTIZE_SYMMETRICALLY),
    Condition("QuantizeLinear", quantization.unsigned_as_signed, code="ignored-attribute",
              source=OBSERVED, fix=QUANTIZE_SYMMETRICALLY),
    Condition(QDQ, quantization.scale_not_positive, code="unsupported-value",
              source=PARSER_IMPORTERS, fix="Quantize again; an all-zero channel needs scale 1."),
    Condition(QDQ, quantization.odd_count_of_nibbles, code="unsupported-size", source=OBSERVED,
              fix="Pad the tensor to an even number of elements."),
]

# The parser takes these without a word. The numbers are ONNX's defaults, as a file holds them.
_MISREAD = [
    Ignored("GRU LSTM RNN", "layout", (0,), source=OBSERVED,
            fix="Transpose the input to [time, batch, features], and set layout=0."),
    Ignored("Attention", "left_window_size", (-1,), source=OBSERVED, fix=EXPAND),
    Ignored("Attention", "right_window_size", (-1,), source=OBSERVED, fix=EXPAND),
    Ignored("SpaceToDepth", "mode", ("DCR",), source=OBSERVED, fix=EXPAND),
    Ignored("MeanVarianceNormalization", "epsilon", (float(np.float32(1e-9)),), source=OBSERVED,
            fix=EXPAND),
    Ignored("HammingWindow", "alpha", (float(np.float32(0.54)),), source=OBSERVED, fix=EXPAND),
    Ignored("HammingWindow", "beta", (float(np.float32(0.46)),), source=OBSERVED, fix=EXPAND),
    Ignored("Scan", "directions", (0,), source=OBSERVED,
            fix="Export the model at opset 9 or later."),
    Condition(POOLS, misreadings.window_in_the_padding, code="ignored-attribute", source=OBSERVED,
              fix="Set ceil_mode=0, and pad the end by as much as the last window needs."),
    Condition(QDQ, misreadings.shorter_last_block, code="ignored-attribute", source=OBSERVED,
              fix="Quantize again with a block size that divides the axis."),
    Condition("QuantizeLinear", misreadings.unsaturated, code="ignored-attribute", source=OBSERVED,
              fix="Set saturate=1, unless a value that is too large must become NaN."),
]
# fmt: on

PARSER_LIMITS: list[Limit] = [
    *_ARITHMETIC,
    *_LAYERS,
    *_ATTENTION,
    *_LAYOUT,
    *_CONTROL_FLOW,
    *_QUANTIZATION,
    *_MISREAD,
]
