"""TensorRT-RTX 1.7, as its builder was observed to behave with the default compute capabilities."""

from engines.support.conditions import (
    attention,
    control_flow,
    fused,
    layout,
    operators,
    quantization,
    recurrent,
    reversal,
)
from engines.support.limits import Absent, Attribute, Condition, Limit, OneOutput, Rank, Stored
from engines.support.tables.advice import EXPAND, QUANTIZE_SYMMETRICALLY
from engines.support.tables.parser import (
    ADD_AN_AXIS,
    FIXED_SIZES,
    FOR_INFERENCE,
    PARSER_LIMITS,
    QDQ,
    REDUCTIONS,
)
from engines.support.tables.releases import EXTENSIONS_CAME_IN
from engines.support.tables.sources import OBSERVED
from engines.support.tables.table import FLOATS, FP8, NUMBERS, PACKED, VALUES, Table, Takes
from engines.support.tables.table import operators as by_name

_MULTI_HEAD = "com.microsoft.MultiHeadAttention"
_UNFUSE = "Use the model as exported, before ONNX Runtime's optimizer fused its nodes."
_REFUSED_INPUTS = {
    3: "bias",
    4: "key_padding_mask",
    6: "past_key",
    7: "past_value",
    8: "past_sequence_length",
    9: "cache_indirection",
}

# fmt: off
_DTYPES = [
    Takes("FP32", """
        BlackmanWindow Celu HammingWindow HannWindow ImageScaler MeanVarianceNormalization
        """, OBSERVED),
    Takes("FP32 FP16", """
        ConvTranspose GlobalLpPool GRU HardSwish LpNormalization LpPool Mish RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike
        """, OBSERVED),
    Takes(FLOATS, """
        Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Conv Cos Cosh
        Einsum Elu Exp Floor Gelu Gemm GlobalAveragePool GlobalMaxPool GridSample GroupNormalization
        Hardmax HardSigmoid InstanceNormalization IsInf IsNaN LayerNormalization
        LeakyRelu Log LogSoftmax LRN LSTM MatMul Mean ParametricSoftplus PRelu QuantizeLinear
        ReduceL2 ReduceLogSum ReduceLogSumExp RMSNormalization RNN RotaryEmbedding Round ScaledTanh
        Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt STFT Swish Tan Tanh TensorScatter
        ThresholdedRelu
        """, OBSERVED),
    Takes(FLOATS, _MULTI_HEAD, OBSERVED),
    Takes(f"{FLOATS} INT8", "Erf MaxPool Reciprocal Resize Upsample", OBSERVED),
    Takes(f"{FLOATS} {FP8}", "Dropout", OBSERVED),
    Takes(f"{FLOATS} INT64 INT8", "Relu", OBSERVED),
    Takes("FP32 INT32 INT64", "Range", OBSERVED),
    Takes("FP32 FP16 INT32 INT64 INT8", "Shrink", OBSERVED),
    Takes(NUMBERS, """
        CumSum Pow ReduceL1 ReduceMean ReduceProd ReduceSum ReduceSumSquare Sum
        """, OBSERVED),
    Takes(f"{NUMBERS} INT8", """
        Abs Add ArgMax ArgMin Clip DepthToSpace Div Greater GreaterOrEqual Less LessOrEqual Max Min
        Mod Mul Neg ReduceMax ReduceMin Sign SpaceToDepth Sub TopK
        """, OBSERVED),
    Takes("BOOL", "And Not Or Xor", OBSERVED),
    Takes(VALUES, "ConstantOfShape", OBSERVED),
    Takes(f"{VALUES} INT8", """
        Expand EyeLike Gather GatherElements GatherND If Loop OneHot Pad ReverseSequence Scan
        Scatter ScatterElements ScatterND Slice Split Squeeze Tile Trilu Unsqueeze Where
        """, OBSERVED),
    Takes(f"{VALUES} INT8 UINT8", "Cast CastLike Equal", OBSERVED),
    Takes(f"{VALUES} INT8 {PACKED}", "Concat Flatten Reshape Transpose", OBSERVED),
    Takes(f"{VALUES} INT8 UINT8 {PACKED}", "Constant Identity Shape Size", OBSERVED),
    Takes(f"INT8 {PACKED}", "DequantizeLinear", OBSERVED),
]

# NVIDIA documents none of these, and they may hold for the other targets too.
UNDOCUMENTED_LIMITS: list[Limit] = [
    Rank("ArgMax ArgMin", 2, source=OBSERVED, fix=ADD_AN_AXIS),
    Rank("Hardmax LogSoftmax Softmax", 2, since=13, source=OBSERVED, fix=ADD_AN_AXIS),
    Rank("LpPool LRN", 4, source=OBSERVED, fix=ADD_AN_AXIS),
    Rank("GlobalAveragePool GlobalLpPool GlobalMaxPool", 3, source=OBSERVED, fix=ADD_AN_AXIS),
    Condition(REDUCTIONS, operators.reduced_scalar, code="unsupported-rank", source=OBSERVED,
              fix=ADD_AN_AXIS),
    Condition("MatMul", operators.vector_times_batch, code="unsupported-rank", source=OBSERVED,
              fix=ADD_AN_AXIS),
    Condition("Clip", operators.int8_bounds, code="unsupported-dtype", source=OBSERVED,
              fix="Make the bounds initializers, or cast to INT32 before this node."),
    Condition("Slice", layout.slice_without_axes, code="unsupported-input", source=OBSERVED,
              fix="Give the node its axes input."),
    Condition("Slice", reversal.empty_axis, code="unsupported-size", source=OBSERVED,
              fix="Leave the node out, as there is nothing to reverse."),
    Condition("Loop", control_flow.reads_absent_condition, code="unsupported-input",
              source=OBSERVED, fix="Give the Loop a constant true as its second input."),
    Condition("Attention", attention.unequal_key_and_value, code="unsupported-size",
              source=OBSERVED, fix=EXPAND),
    Condition("Attention", attention.masked_and_causal, code="unsupported-attribute",
              source=OBSERVED, fix=EXPAND),
    Condition("Attention", attention.short_mask, code="unsupported-size", source=OBSERVED,
              fix=EXPAND),
    Condition("Attention", attention.no_fused_kernel, code="no-kernel", source=OBSERVED,
              fix=EXPAND),
    Condition("Attention", attention.one_tensor_thrice, code="unsupported-input", source=OBSERVED,
              fix=EXPAND),
    Condition("TensorScatter", layout.dynamic_cache_length, code="needs-static-shape",
              source=OBSERVED, fix=FIXED_SIZES),
    Condition("RotaryEmbedding", layout.dynamic_rotated_head, code="needs-static-shape",
              source=OBSERVED, fix=FIXED_SIZES),
    Condition(QDQ, layout.dynamic_quantized_axis, code="needs-static-shape", source=OBSERVED,
              fix=FIXED_SIZES),
    Condition("Loop", control_flow.shape_follows_iteration, code="needs-static-shape",
              source=OBSERVED, fix="Pick each step's data with Gather, or unroll the loop."),
    Condition("If", control_flow.unequal_branches_beside_dynamic_axis, code="needs-static-shape",
              source=OBSERVED, fix="Give both branches one shape, or fix the dynamic axis."),
    Condition("Scan", control_flow.narrows_scanned_slice, code="unsupported-dtype",
              source=OBSERVED, fix="Cast the whole tensor before the Scan."),
    Condition("GRU LSTM RNN", operators.half_precision_lengths, code="unsupported-dtype",
              source=OBSERVED, fix="Keep this node in FP32, or export it without sequence_lens."),
    Condition("Dropout", operators.mask_of_constant, code="unsupported-output", source=OBSERVED,
              fix=FOR_INFERENCE),
    Condition("Resize", layout.sizes_beside_dynamic_axes, code="unsupported-attribute",
              source=OBSERVED, fix="Leave out axes, and give a size for every axis."),
    Condition("If", control_flow.branch_cannot_run, code="unsupported-size", source=OBSERVED,
              fix="Export only the branch that is taken."),
]

_OWN_LIMITS: list[Limit] = [
    Stored(REDUCTIONS, 1, "axes", through=("Identity", "Cast"), source=OBSERVED),
    Condition(QDQ, quantization.zero_point_varies, code="needs-constant", source=OBSERVED,
              fix=QUANTIZE_SYMMETRICALLY),
    Condition("Equal", operators.bytes_compared_unevenly, code="unsupported-dtype", source=OBSERVED,
              fix="Cast both operands to INT32 before this node."),
    Condition("ConvTranspose", layout.strided_and_dilated, code="unsupported-attribute",
              source=OBSERVED, fix="Write the dilation into the kernel as zeros."),
    Condition("GRU LSTM RNN", recurrent.states_from_a_last_axis, code="unsupported-input",
              source=OBSERVED, fix="Pack the states along their first axis."),
    Attribute("ScatterElements", "reduction", ("none",), source=OBSERVED,
              fix="If the indices do not repeat, combine with GatherElements and then scatter."),
    *(Absent(_MULTI_HEAD, index, role, source=OBSERVED, fix=_UNFUSE)
      for index, role in _REFUSED_INPUTS.items()),
    OneOutput(_MULTI_HEAD, source=OBSERVED, fix=_UNFUSE),
    Rank(_MULTI_HEAD, 3, 3, (0, 1), source=OBSERVED, fix=_UNFUSE),
    Condition(_MULTI_HEAD, fused.packed_inputs, code="unsupported-input", source=OBSERVED,
              fix=_UNFUSE),
    Condition(_MULTI_HEAD, fused.unlike_key_and_value, code="unsupported-size", source=OBSERVED,
              fix=_UNFUSE),
    Condition(_MULTI_HEAD, fused.other_attributes, code="unsupported-attribute", source=OBSERVED,
              fix=_UNFUSE),
    Condition(_MULTI_HEAD, fused.offset_and_causal, code="unsupported-attribute", source=OBSERVED,
              fix=_UNFUSE),
]
# fmt: on

RTX = Table(
    newest_opset=25,
    operators=by_name(_DTYPES),
    limits=[*PARSER_LIMITS, *UNDOCUMENTED_LIMITS, *_OWN_LIMITS],
    missing={
        **dict.fromkeys(
            ("CausalConvWithState", "LinearAttention", "NonZero"),
            "needs a plugin for this operator, which it does not ship",
        ),
        "RoiAlign": "has a plugin for this operator, which its parser fails to create",
        "NonMaxSuppression": "parses this operator, but has no kernel for it",
    },
    extensions=dict.fromkeys(
        [
            ("*", "SimplifiedLayerNormalization"),
            ("*", "SkipSimplifiedLayerNormalization"),
            *(("*", op) for op in EXTENSIONS_CAME_IN),
        ],
        "built into the parser",
    ),
    missing_extensions={
        "MatMulNBits": "needs a plugin for this operator, which its parser fails to load"
    },
)
