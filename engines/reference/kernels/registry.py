"""Our own kernels, by operator and opset.

A kernel is a function of a node's inputs, with None for one left out, and of its attributes as
keywords. It returns one result, or a tuple of several. The evaluator needs a schema to widen FP16
and BF16, so the kernel of an operator that ONNX does not define gets them as they are.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.operators.opsets import OpsetTable

Kernel = Callable[..., Any]
_Condition = Callable[[ir.Node], bool]
_K = TypeVar("_K", bound=Kernel)

_KERNELS: OpsetTable[tuple[Kernel, _Condition | None]] = OpsetTable()
# A hint to the memory planners of opsets 1 to 5, with no effect on any result.
OBSOLETE_ATTRIBUTE = "consumed_inputs"


def kernel(
    op_type: str, since: int, when: _Condition | None = None, domain: str = "", until: int = 0
) -> Callable[[_K], _K]:
    """Register a kernel. `onnx.reference` gets nodes that fail `when`, or come after `until`."""

    def register(function: _K) -> _K:
        _KERNELS.add((function, when), op_type, since=since, domain=domain)
        if until:
            _KERNELS.add((function, lambda _: False), op_type, since=until + 1, domain=domain)
        return function

    return register


def own_kernel(node: ir.Node, version: int) -> Kernel | None:
    """The kernel with the highest opset that is not above `version`."""
    function, when = _KERNELS.find(node.op_type, version, node.domain) or (None, None)
    return function if when is None or when(node) else None


def bind(function: Kernel, node: ir.Node) -> Kernel:
    """Give a kernel its attributes. Subgraphs come with each call, since they need its scope."""
    attributes = {
        name: attribute.value
        for name, attribute in node.attributes.items()
        if attribute.type != ir.AttributeType.GRAPH and name != OBSOLETE_ATTRIBUTE
    }
    return functools.partial(function, **attributes)


def one_result(node: ir.Node) -> bool:
    return not any(value.name for value in node.outputs[1:])


def to_array(tensor: ir.TensorProtocol) -> Array:
    array = tensor.numpy()
    if tensor.dtype == ir.DataType.STRING:
        texts = [t.decode(errors="replace") if isinstance(t, bytes) else t for t in array.flat]
        return np.array(texts, object).reshape(array.shape)
    # A weight that is mapped from inside a model file can start at any byte, and BLAS needs more.
    return np.require(array, requirements="A")
