"""TensorRT 10 and 11, from NVIDIA's documents. Their builders need a GPU, so none was observed.

The RTX builder shares their parser. Where it and the documents disagree, a finding is a warning.
"""

from dataclasses import replace
from functools import cache

from engines.operators.traits import ops
from engines.support.conditions import control_flow, operators
from engines.support.limits import Attribute, Condition, Limit, Rank, Stored
from engines.support.tables import releases
from engines.support.tables.advice import QUANTIZE_SYMMETRICALLY
from engines.support.tables.parser import PARSER_LIMITS, QDQ, REDUCTIONS
from engines.support.tables.releases import Release
from engines.support.tables.rtx import RTX, UNDOCUMENTED_LIMITS
from engines.support.tables.sources import (
    PARSER_CHANGELOG,
    PARSER_IMPORTERS,
    PARSER_TABLE,
    UNARY_REFERENCE,
)
from engines.support.tables.table import (
    ALL_DTYPES,
    FLOATS,
    FP4,
    FP8,
    NUMBERS,
    ORDINARY,
    PACKED,
    VALUES,
    Operator,
    Table,
    Takes,
)
from engines.support.tables.table import operators as by_name
from engines.text import dotted

# fmt: off
_UNARY = [
    Takes(f"{NUMBERS} INT8", "Abs Neg Sign", UNARY_REFERENCE),
    Takes(f"{FLOATS} INT8", "Ceil Cos Erf Exp Floor Log Reciprocal Round Sin Sqrt",
          UNARY_REFERENCE),
    Takes("FP32 FP16 INT8", "Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan", UNARY_REFERENCE),
    Takes(FLOATS, "IsInf IsNaN", UNARY_REFERENCE),
    Takes("BOOL", "Not", UNARY_REFERENCE),
]

# The parser's table for 10.15.
_OTHERS = [
    Takes("FP32", "STFT", PARSER_TABLE),
    Takes("FP32 FP16", """
        BlackmanWindow DeformConv GridSample HammingWindow HannWindow Mish NonMaxSuppression
        RoiAlign
        """, PARSER_TABLE),
    Takes(FLOATS, """
        Attention AveragePool BatchNormalization Celu Clip Conv ConvTranspose CumSum Dropout Einsum
        Elu Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization GRU Hardmax
        HardSigmoid HardSwish ImageScaler InstanceNormalization LayerNormalization LeakyRelu
        LogSoftmax LpNormalization LpPool LRN LSTM MatMul MaxPool MeanVarianceNormalization
        ParametricSoftplus PRelu QuantizeLinear RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike Resize RMSNormalization RNN RotaryEmbedding ScaledTanh Scan Selu Sigmoid
        Softmax Softplus Softsign Tanh ThresholdedRelu Upsample
        """, PARSER_TABLE),
    Takes(f"{FLOATS} INT32", "TensorScatter", PARSER_TABLE),
    Takes(NUMBERS, f"""
        Add ArgMax ArgMin DepthToSpace Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
        Min Mod Mul Pad Pow Range {REDUCTIONS} Relu Scatter ScatterElements ScatterND Shrink
        SpaceToDepth Sub Sum TopK
        """, PARSER_TABLE),
    Takes("BOOL", "And Or Xor", PARSER_TABLE),
    Takes(VALUES, """
        Concat Expand EyeLike Flatten Gather GatherElements GatherND Identity If Loop OneHot Reshape
        ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where
        """, PARSER_TABLE),
    Takes(f"{VALUES} UINT8", "Cast CastLike", PARSER_TABLE),
    Takes(f"{VALUES} {PACKED}", "ConstantOfShape", PARSER_TABLE),
    Takes(f"INT8 {PACKED}", "DequantizeLinear", PARSER_TABLE),
    # The table leaves out types that the parser's own code takes, and that most exports need.
    Takes(f"{VALUES} INT8", "NonZero", PARSER_IMPORTERS),
    Takes(f"{VALUES} INT8 UINT8 {PACKED}", "Constant", PARSER_IMPORTERS),
]

_BUILDS_ON_RTX = "TensorRT-RTX, which shares the parser, does build it, so this target may too."
_FAILS_ON_RTX = "This was seen on TensorRT-RTX; it is not documented for this target."

_LIMITS: list[Limit] = [
    *PARSER_LIMITS,
    *(limit.doubted(_FAILS_ON_RTX) for limit in UNDOCUMENTED_LIMITS),
    Stored(REDUCTIONS, 1, "axes", source=PARSER_TABLE),
    Stored(QDQ, 2, "zero point", through=("Identity", "Cast"), source=PARSER_IMPORTERS,
           fix=QUANTIZE_SYMMETRICALLY),
    Attribute("ScatterElements", "reduction", ("none", "add", "mul", "max", "min"),
              source=PARSER_IMPORTERS, fix="Scatter with add, and divide by the counts."),
    Rank("DeformConv", 3, 4, source=PARSER_TABLE, fix="Use GridSample and Conv."),
    Condition("DeformConv", operators.asymmetric_pads, code="unsupported-attribute",
              source=PARSER_TABLE, fix="Pad in a node of its own."),
    Rank("GridSample", 4, 4, source=PARSER_TABLE, fix="Sample each slice of the volume apart."),
    Attribute("TopK", "sorted", (1,), source=PARSER_TABLE, fix="Set sorted=1.")
        .doubted(_BUILDS_ON_RTX),
    Attribute("Resize", "mode", ("nearest", "linear"), source=PARSER_TABLE, fix="Use linear mode.")
        .doubted(_BUILDS_ON_RTX),
    Condition("Loop", control_flow.scan_of_dynamic_length, code="needs-constant",
              source=PARSER_TABLE, fix="Export the model with a fixed trip count.")
        .doubted(_BUILDS_ON_RTX),
]
# fmt: on

# Types that only the parser's table gives to unary operations, or only the operator reference.
_UNARY_DOUBTS = {
    "BF16": "NVIDIA's sources disagree: the parser's table lists BF16 for this operator, but the "
    "operator reference does not.",
    "INT8": "NVIDIA's sources disagree: the operator reference lists INT8 for this operator, but "
    "the parser's table does not, and it may mean quantized values only.",
}
# Quantized types may pass through these, between a QuantizeLinear and its DequantizeLinear.
_CARRIERS = ops("Cast CastLike Concat Flatten Identity MaxPool Reshape Shape Size Transpose")


def _with_unary_doubts(operator: Operator) -> Operator:
    doubts = {}
    if "INT8" in operator.dtypes and "INT32" not in operator.dtypes:
        doubts["INT8"] = _UNARY_DOUBTS["INT8"]
        if "BF16" not in operator.dtypes:
            doubts["BF16"] = _UNARY_DOUBTS["BF16"]
    return replace(operator, doubts=doubts)


def _with_rtx_doubts(op: str, operator: Operator) -> Operator:
    listed, built = set(operator.dtypes), set(RTX.operators.get(op, operator).dtypes)
    unlisted = built - listed if op in _CARRIERS else (built - listed) & ORDINARY
    doubts = {
        **dict.fromkeys(unlisted, f"NVIDIA's table does not list this type. {_BUILDS_ON_RTX}"),
        **dict.fromkeys(
            listed - built, "NVIDIA's table lists this type, but TensorRT-RTX refuses it."
        ),
    }
    return replace(operator, doubts=doubts)


_OPERATORS = {
    **{op: _with_unary_doubts(operator) for op, operator in by_name(_UNARY).items()},
    **{op: _with_rtx_doubts(op, operator) for op, operator in by_name(_OTHERS).items()},
    **by_name([Takes(FLOATS, "Swish", PARSER_CHANGELOG)]),
}
# NVIDIA's support matrix gives FP8 and FP4 to GPUs newer than Orin's, which is an Ampere.
_NOT_ON_ORIN = frozenset({FP8, FP4})


@cache
def mainline(release: Release, *, on_orin: bool) -> Table:
    release = max(release, releases.OLDEST)
    missing = _yet_to_come(releases.OPERATORS_CAME_IN, release)
    absent = _yet_to_come(releases.EXTENSIONS_CAME_IN, release) | {
        op: f"no longer ships this plugin; it went in {dotted(went)}"
        for op, went in releases.PLUGINS_WENT_IN.items()
        if release >= went
    }
    extensions = {
        **dict.fromkeys(releases.EXTENSIONS_CAME_IN, "built into the parser"),
        **dict.fromkeys(
            (*releases.PLUGINS, *releases.PLUGINS_WENT_IN), "as a plugin that NVIDIA ships"
        ),
    }
    dtypes = ALL_DTYPES if release >= releases.FP4_CAME_IN else ALL_DTYPES - {FP4}
    return Table(
        newest_opset=max(n for since, n in releases.NEWEST_OPSETS.items() if release >= since),
        operators={op: operator for op, operator in _OPERATORS.items() if op not in missing},
        limits=[*_LIMITS, *_limits_of(release)],
        dtypes=dtypes - _NOT_ON_ORIN if on_orin else dtypes,
        missing=missing,
        extensions={("*", op): source for op, source in extensions.items() if op not in absent},
        missing_extensions=absent,
        largest_shape_tensor=64,  # From NvInferRuntime.h. The RTX builder takes more.
    )


def _yet_to_come(came_in: dict[str, Release], release: Release) -> dict[str, str]:
    return {
        op: f"lacks it; it came in {dotted(came)}" for op, came in came_in.items() if release < came
    }


def _limits_of(release: Release) -> list[Limit]:
    limits = releases.LIFTED_BY_RTX
    if release >= releases.DOUBTED_FROM:
        limits = [limit.doubted(_BUILDS_ON_RTX) for limit in limits]
    return limits + [row.with_release() for row in releases.LIFTED if release < row.release]
