"""What to do about an operator that TensorRT does not have."""

from engines.operators.traits import ops

# By their types alone, since the parser ignores domains.
INTEGER_OPERATORS = ops("""
    ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul DynamicQuantizeLSTM
    DynamicQuantizeMatMul MatMulIntegerToFloat QAttention QGemm QLinearAdd QLinearAveragePool
    QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid
    QLinearSoftmax
""")

QUANTIZE_SYMMETRICALLY = (
    "Give the float model precision=int8, with 64 or so typical inputs as samples. Any other "
    "quantizer must write symmetric INT8 Q/DQ with float biases, best with weights per channel."
)

EXPAND = "Replace it by its ONNX function body, which repair=true does."

_INSTEAD = {
    "AffineGrid": "Compute the grid as a MatMul of theta with a constant base grid",
    "Bernoulli": "Compare RandomUniformLike with the probabilities",
    "BitShift": "Multiply or divide by a power of two",
    "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor": (
        "Use And, Or, Xor or Not on BOOL, or take bits apart with Div and Mod"
    ),
    "CenterCropPad": "Use Pad and Slice",
    "Col2Im": "Use ConvTranspose with an identity kernel",
    "Compress NonZero": "Keep the size fixed with Where or TopK, and drop the rest in the caller",
    "CumProd": "Use Exp of the CumSum of Log, if the values are positive",
    "DeformConv": "Use GridSample and Conv",
    "Det": "Write the determinant of a small matrix out with Gather, Mul and Sub",
    "DFT STFT": "Multiply by a constant Fourier matrix with MatMul or Conv",
    "Expm1": "Use Exp and Sub",
    "Log1p": "Use Add and Log",
    "MaxRoiPool RoiAlign": "Sample the regions with GridSample",
    "MaxUnpool": "Use ScatterElements into zeros",
    "BlackmanWindow HammingWindow HannWindow MelWeightMatrix": "Store its result as an initializer",
    "Multinomial": "Return the probabilities, and sample in the caller",
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": "Export the model without its loss",
    "NonMaxSuppression": "Export the model without it, and filter the boxes in the caller",
    "Optional OptionalGetElement OptionalHasElement": "Export a model for each case",
    "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SequenceLength SequenceMap SplitToSequence": (
        "Use Split, Gather and Concat on tensors instead of lists"
    ),
    "ImageDecoder RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer": (
        "Do this step in the caller, and send the model numbers"
    ),
    "Unique": "Return the values, and remove repeats in the caller",
}
_BY_OP = {op: advice for names, advice in _INSTEAD.items() for op in ops(names)}


def instead_of(domain: str, op: str) -> str:
    if domain == "com.microsoft":
        advice = "Use the model as exported, before ONNX Runtime's optimizer fused its nodes"
    elif domain:
        advice = "Export the model with standard ONNX operators only"
    else:
        advice = _BY_OP.get(op, "Export the model with this step written in simpler operators")
    return f"{advice}."
