"""Sorts the provider's errors, which reach Python only as text, by who is at fault."""

import re

from engines.backends.cuda.alarm import complaint_in
from engines.backends.cuda.libraries import load_libraries
from engines.backends.gpu.runtime import STICKY
from engines.backends.onnxruntime.session import plain_words, translate
from engines.errors import DeviceLost, EngineError, MachineFault, OutOfMemory

_NODE_NAME = re.compile(r"Name:'.*' Status Message", re.S)
_NO_MEMORY = re.compile(
    r"Available memory of \d+ is smaller|Failed to allocate memory|CUDA failure 2:"
    r"|cudaErrorMemoryAllocation|_ALLOC_FAILED|_ALLOCATION_FAILED"
)
_CUDA_STATUS = re.compile(r"CUDA failure (\d+):")
_LIBRARY_FAILED = re.compile(
    r"(?:CUDA|CUBLAS|CUDNN|CUDNN_FE|CURAND|CUFFT) failure|CUDA error cuda|cuDNN is (?:un|not )avail"
)
# How CUDA and its libraries refuse a shape, such as an image that is smaller than a filter.
_REFUSED_SHAPE = re.compile(
    r"BAD_PARAM|NOT_SUPPORTED|INVALID_VALUE|HEURISTIC_QUERY_FAILED|CUDA failure [19]:"
    r"|cudaErrorInvalid(?:Value|Configuration)|OP not supported by CUDNN"
)
_PLACE = re.compile(r" ; GPU=-?\d+ ; hostname=.*| with the cudnn frontend json.*", re.S)


def sort_error(error: Exception, kind: type[EngineError], lead: str) -> EngineError:
    """`kind` and `lead` are for an error that is the fault of neither the GPU nor the machine."""
    if isinstance(error, EngineError):
        return error
    if complaint := complaint_in(str(error)):
        return kind(f"{lead}: {complaint}.")
    # A model's own names must not pass for the words of a library.
    said, message = _NODE_NAME.sub("", str(error)), _PLACE.sub("", str(error))
    if (status := _CUDA_STATUS.search(said)) and int(status[1]) in STICKY:
        return DeviceLost(f"CUDA failed: {plain_words(message)}. The process must be restarted.")
    if _NO_MEMORY.search(said):
        return OutOfMemory("ONNX Runtime ran out of memory on the GPU.")
    if _LIBRARY_FAILED.search(said) and not _REFUSED_SHAPE.search(said):
        return MachineFault(f"CUDA failed: {plain_words(message)}.{what_is_missing()}")
    return translate(error if isinstance(error, MemoryError) else Exception(message), kind, lead)


def what_is_missing() -> str:
    """Sentences to add to a fault of the machine, or nothing."""
    if not (missing := load_libraries()):
        return ""
    return (
        f" These libraries do not load: {', '.join(missing)}. libcuda comes with NVIDIA's driver, "
        "580 or later, and the others with tensorgate's `cuda` extra."
    )
