"""How values become shapes. Observed with the RTX 1.7 builder, and taken to hold for all."""

from engines.operators.traits import ops

# The inputs whose values decide the shape of an operator's output.
SHAPE_OPERANDS = {
    "BlackmanWindow": (0,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Loop": (0,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Upsample": (1,),
}

# Operators that TensorRT cannot evaluate on the host while it works out shapes.
DEVICE_ONLY = ops("""
    ArgMax ArgMin Attention AveragePool BatchNormalization Conv ConvTranspose CumSum Einsum
    GridSample GroupNormalization GRU Hardmax InstanceNormalization LayerNormalization LogSoftmax
    Loop LpPool LRN LSTM MaxPool NonMaxSuppression NonZero RandomNormalLike RandomUniformLike
    Resize RMSNormalization RNN RoiAlign Scan Scatter ScatterElements ScatterND Softmax TopK
""")
