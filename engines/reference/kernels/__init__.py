"""Finds the kernel for a node: a custom one, else ours, else that of `onnx.reference`."""

from collections.abc import Mapping

import onnx_ir as ir

from engines.reference.kernels import (  # noqa: F401  Importing them registers their kernels.
    arithmetic,
    indexing,
    layers,
    quantized,
    recurrent,
    resize,
    retired,
    text,
    unary,
    vision,
    windows,
)
from engines.reference.kernels.borrowed import borrow
from engines.reference.kernels.control import Body
from engines.reference.kernels.registry import Kernel, bind, one_result, own_kernel
from engines.reference.kernels.spellings import tolerant

__all__ = ["Body", "find"]


def find(node: ir.Node, version: int, custom: Mapping[tuple[str, str], Kernel]) -> Kernel | None:
    """A function from the node's inputs to its results, or None where there is no kernel."""
    if function := custom.get((node.domain, node.op_type)) or own_kernel(node, version):
        # Its indices cost far more than its maxima, so they are computed only where they are read.
        if function is windows.max_pool and not one_result(node):
            function = windows.max_pool_with_indices
        return tolerant(bind(function, node), node, version)
    return (borrowed := borrow(node, version)) and tolerant(borrowed, node, version)
