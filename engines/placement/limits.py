"""What the DLA of a Jetson Orin takes, as data. None of it was measured here on hardware.

The sources are TensorRT 10.3's NvInfer.h, its developer guide ("DLA Supported Layers and
Restrictions") and operator reference, and NVIDIA's Deep-Learning-Accelerator-SW repository.
"""

from dataclasses import dataclass


def between(low: int, high: int) -> range:
    return range(low, high + 1)


LARGEST_BATCH = 4096  # The product of all dims before the last three.
OTHER_DIMS = between(1, 8192)
# The default memory pools of one loadable.
TENSOR_BYTES, WEIGHT_BYTES = 2**30, 512 * 2**20


@dataclass(frozen=True)
class Window:
    """The limits of a sliding window, for its height and its width alike."""

    kernel: range
    stride: range
    padding: range
    dilation: range
    groups: range


CONVOLUTION = Window(between(1, 32), between(1, 8), between(0, 31), between(1, 32), OTHER_DIMS)
DECONVOLUTION = Window(between(1, 32), between(1, 32), between(0, 0), between(1, 1), between(1, 1))
POOLING = Window(between(1, 8), between(1, 16), between(0, 7), between(1, 1), between(1, 1))
# A deconvolution also takes these as the long side of a 1xK or Kx1 kernel or stride.
DECONVOLUTION_STRIPS = (64, 96, 128)
DECONVOLUTION_DISABLED_SQUARES = between(23, 32)

# The convolution buffer holds a layer's weights and the rows of input under its kernel.
BUFFER_BANKS, BANK_BYTES = 16, 32768
ATOM_BYTES, ATOMS_PER_ENTRY, ENTRIES_PER_BANK = 32, 4, 256

CLIP_CEILING = (1, 127)
LRN_WINDOWS = (3, 5, 7, 9)
# Along one axis alone, a Softmax is exact and may be as long as any dim.
LONGEST_APPROXIMATE_SOFTMAX = 1024
RESIZE_SCALES = {"nearest": between(1, 32), "linear": between(1, 4)}
# The mode, the coordinate transformation, and the rounding where it matters.
RESIZE_FORMS = (
    ("nearest", "asymmetric", "floor"),
    ("nearest", "half_pixel", "round_prefer_floor"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
    ("linear", "half_pixel", None),
    ("linear", "pytorch_half_pixel", None),
)

COMPARISONS = {"Equal", "Greater", "Less"}
ONLY_IN_INT8 = {"Sin", "Cos", "Atan", *COMPARISONS}
NEVER_IN_INT8 = {"Sigmoid", "Tanh", "LRN", "Div", "Pow", "Softmax"}
# These run in FP16 unless their inputs, or their inputs and their output, have one range.
EQUAL_INPUT_RANGES = {"Add", "Sub", "Mul", "Sum", "Max", "Min"}
EQUAL_RANGES = {"MaxPool", "AveragePool", "Concat", "Abs"}

# Operators on which NVIDIA's sources disagree. They are placed on the DLA, with a warning.
UNCERTAIN = {
    "Atan": "TensorRT's operator reference lists Atan for the DLA, but the DLA's own does not.",
    "Cast": "NVIDIA lists no cast between floats for the DLA, beside INT8 layers or elsewhere.",
    "Min": "TensorRT's guide lists Min for the DLA, but the DLA's own operator table does not.",
    "Pow": "TensorRT's guide lists Pow for the DLA, but its 10.3 header does not.",
    "ReduceMax": "The DLA's operator table lists a maximum only in the form of GlobalMaxPool.",
    "QuantizeLinear": "NVIDIA does not document how Q/DQ nodes reach the DLA in TensorRT 11.",
    "DequantizeLinear": "NVIDIA does not document how Q/DQ nodes reach the DLA in TensorRT 11.",
}
