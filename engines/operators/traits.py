"""What operators have in common, as sets of their full names.

A full name has the domain in front, as in `com.microsoft.Gelu`, unless that is ONNX's default
domain. Ask `op_of(node) in MOVES`: `node.op_type` would take a custom Reshape for ONNX's own.

A list of what one library or device does with some operators stays with the code for that library
or device, and is built on these sets.
"""

import onnx_ir as ir

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"


def full_name(op_type: str, domain: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def op_of(node: ir.Node) -> str:
    """The full name of the node's operator."""
    return full_name(node.op_type, node.domain)


def ops(op_types: str, domain: str = "") -> frozenset[str]:
    """The full names of these operators, which are separated by white space."""
    return frozenset(full_name(op_type, domain) for op_type in op_types.split())


# The operations of TensorRT's unary layer.
UNARY_LAYER = ops("""
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg Not
    Reciprocal Round Sign Sin Sinh Sqrt Tan
""")
# Each element of the result is computed from the element at the same place in the first input.
# An operator listed here needs no rule of its own for its shapes or for batching.
ELEMENTWISE = UNARY_LAYER | ops("""
    Affine BitCast BitwiseNot Cast Celu Clip Dropout Elu Expm1 Gelu HardSigmoid HardSwish Identity
    LeakyRelu Log1p Mish ParametricSoftplus RegexFullMatch Relu ScaledTanh Selu Shrink Sigmoid
    Softplus Softsign Swish Tanh ThresholdedRelu
""")  # fmt: skip
COMPARISONS = ops("Equal Greater GreaterOrEqual Less LessOrEqual")
# Like ELEMENTWISE, but from all the inputs, once those are broadcast to one shape.
BROADCASTING = COMPARISONS | ops("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow StringConcat
    Sub Sum Where Xor
""")  # fmt: skip
CASTS = ops("Cast CastLike")
REDUCTIONS = ops("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
""")
MATRIX_PRODUCTS = ops("Gemm MatMul")
INTEGER_MATRIX_PRODUCTS = ops("MatMulInteger QLinearMatMul")
CONVOLUTIONS = ops("Conv ConvTranspose")
RECURRENT = ops("GRU LSTM RNN")
RESIZES = ops("Resize Upsample")
CONTROL_FLOW = ops("If Loop Scan")

# The result has the elements of the first input, in their order, under another shape.
RESHAPES = ops("Flatten Identity Reshape Squeeze Unsqueeze")
# The second input of these holds places in the first.
GATHERS = ops("Gather GatherElements GatherND") | ops("GatherND", MICROSOFT)
SCATTERS = ops("Scatter ScatterElements ScatterND")
# Each element of a result is an element of an input, or a constant.
MOVES = RESHAPES | GATHERS | ops("Pad Trilu", MICROSOFT) | ops("""
    CenterCropPad Compress Concat DepthToSpace Expand Pad ReverseSequence Slice SpaceToDepth Split
    Tile Transpose Trilu Where
""")  # fmt: skip
# These read the shape of their input, and none of its elements.
MEASURES = ops("Shape Size")

RANDOM = ops("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
# Dropout is random only in training mode, which an input may turn on.
MAYBE_RANDOM = RANDOM | ops("Dropout")

# ONNX Runtime has its own version of each, with the same meaning, for types that old opsets lack.
QUANTIZE = ops("QuantizeLinear") | ops("QuantizeLinear", MICROSOFT)
DEQUANTIZE = ops("DequantizeLinear") | ops("DequantizeLinear", MICROSOFT)
QDQ = QUANTIZE | DEQUANTIZE
# The result of these is quantized.
QUANTIZERS = (
    QUANTIZE
    | ops("DynamicQuantizeLinear QLinearConv QLinearMatMul")
    | ops("QLinearConv", MICROSOFT)
)
# These read or make a quantized tensor.
QUANTIZATION = QDQ | QUANTIZERS | ops("ConvInteger MatMulInteger")

# ONNX has dropped these and their schemas, but runtimes still take them.
RETIRED = ops("Affine ImageScaler ParametricSoftplus ScaledTanh")
