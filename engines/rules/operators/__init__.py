"""The rules of ONNX's operators, by family. Importing a family registers its rules."""

from engines.rules.operators import (  # noqa: F401
    attention,
    binary,
    classical,
    control,
    convolution,
    generating,
    indexing,
    joining,
    matrices,
    normalization,
    quantization,
    recurrent,
    reducing,
    reshaping,
    sampling,
    signals,
    slicing,
    strings,
    unary,
)
