"""The words that an attribute may hold. ONNX's schemas give them only in prose.

Each list covers every opset, since runtimes take a word of one opset in another.
"""

from engines.operators.traits import RECURRENT, ops

_AUTO_PAD = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""
_APPROXIMATE = "none", "tanh"
_INTERPOLATION = "nearest", "linear", "cubic", "bilinear", "bicubic"
_SCATTER = "none", "add", "mul", "max", "min", "mean"
_LOSS = "none", "sum", "mean"
_DIRECTION = "forward", "reverse", "bidirectional"
_WINDOWED = ops("AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv")

CHOICES: dict[tuple[str, str], tuple[str, ...]] = {
    **{(op_type, "auto_pad"): _AUTO_PAD for op_type in _WINDOWED},
    **{(op_type, "direction"): _DIRECTION for op_type in RECURRENT},
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("GeGLU", "approximate"): _APPROXIMATE,
    ("Gelu", "approximate"): _APPROXIMATE,
    ("GridSample", "mode"): _INTERPOLATION,
    ("GridSample", "padding_mode"): ("zeros", "border", "reflection"),
    ("ImageDecoder", "pixel_format"): ("RGB", "BGR", "Grayscale"),
    ("NegativeLogLikelihoodLoss", "reduction"): _LOSS,
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap", "symmetric"),
    ("Resize", "coordinate_transformation_mode"): (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ),
    ("Resize", "keep_aspect_ratio_policy"): ("stretch", "not_larger", "not_smaller"),
    ("Resize", "mode"): _INTERPOLATION,
    ("Resize", "nearest_mode"): ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ("ScatterElements", "reduction"): _SCATTER,
    ("ScatterND", "reduction"): _SCATTER,
    ("SoftmaxCrossEntropyLoss", "reduction"): _LOSS,
}
