"""Weights of a few bits, with a scale for each block of them. They are unpacked only when read."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Maybe, Site

_T = ir.DataType
_HAS_BLOCKS = 21
# What each code of four bits stands for in bitsandbytes' two formats, FP4 and NF4.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODES = np.array([
    [*_FP4, *-_FP4],
    [-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
     0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1],
], np.float32)  # fmt: skip


@lowering("MatMulNBits", weight_prepacked=0)
def matmul_n_bits(
    s: Site,
    x: ir.Value,
    packed: ir.Value,
    scales: ir.Value,
    zeros: Maybe,
    groups: Maybe,
    bias: Maybe,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # The least precision that is allowed, so any is met.
) -> ir.Value:
    order = s.stored(groups).numpy().ravel() if groups else None
    blocks = _Blocks(s, packed, scales, zeros, [N, K], 1, block_size, bits, order)
    # TensorRT and ONNX Runtime both keep this form in four bits.
    if s.opset >= _HAS_BLOCKS and bits == 4 and not (zeros or groups or K % block_size or N % 2):
        steps = s.weight(_T.INT4, [K, N], lambda: blocks.steps().T)
        factors = s.weight(s.dtype(scales), [K // block_size, N], lambda: blocks.scales().T)
        weights = s.op("DequantizeLinear", steps, factors, axis=0, block_size=block_size)
    else:
        weights = s.weight(s.dtype(scales), [K, N], lambda: blocks.values().T)
    return s.plus(s.op("MatMul", x, weights), bias)


def suit_the_kernel(node: ir.Node, names: Names) -> None:
    """Change a MatMulNBits that has been lowered, so that its kernel computes what it defines."""
    node.attributes.pop("accuracy_level", None)  # Or it may round the activations to INT8.
    scales, zeros = (
        value and ir.convenience.get_const_tensor(value)
        for value in (input_at(node, 2), input_at(node, 3))
    )
    if input_at(node, 4) and scales and zeros and zeros.dtype == _T.UINT8:
        # Beside a g_idx, the kernel ignores zero points unless they are floats.
        rows, bits = node.attributes["N"].as_int(), node.attributes.get_int("bits", 4)
        numbers, old = _Numbers(zeros, [rows, scales.size // rows], bits), node.inputs[3]
        floats = Patch(node, names).derived(
            zeros, scales.dtype, numbers.shape, lambda _: numbers.read()
        )
        node.replace_input_with(3, floats)
        prune([old])


@lowering("MatMulBnb4", transB=1, training_mode=0)
def matmul_bnb4(
    s: Site,
    x: ir.Value,
    packed: ir.Value,
    scales: ir.Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
) -> ir.Value:
    """Its blocks run on from row to row, and a byte has its first number in the high bits."""
    data, factors, count = s.stored(packed), s.stored(scales), K * N
    sizes = -(-count // 2), -(-count // block_size)
    if quant_type not in (0, 1) or (data.size, factors.size) != sizes:
        raise Inexact("its format is unknown, or the sizes of its weights and scales do not agree")

    def values() -> Array:
        pairs = data.numpy().ravel()
        codes = _CODES[quant_type][np.stack([pairs >> 4, pairs & 15], 1).ravel()[:count]]
        return np.reshape(codes * factors.numpy().take(np.arange(count) // block_size), (N, K)).T

    return s.op("MatMul", x, s.weight(s.dtype(scales), [K, N], values))


@lowering("GatherBlockQuantized")
def gather_block_quantized(
    s: Site,
    packed: ir.Value,
    indices: ir.Value,
    scales: ir.Value,
    zeros: Maybe,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> ir.Value:
    shape = list(s.stored(packed).shape.numpy())
    axis = range(len(shape))[quantize_axis]
    if s.dtype(packed) == _T.UINT8:
        if axis != len(shape) - 1:
            raise Inexact("its bytes are packed along another axis than its blocks")
        shape[-1] *= 8 // bits
    blocks = _Blocks(s, packed, scales, zeros, shape, axis, block_size, bits)
    table = s.weight(s.dtype(scales), shape, blocks.values)
    return s.op("Gather", table, indices, axis=gather_axis)


class _Blocks:
    """A tensor of `shape`. A byte holds several numbers of the last axis, the lowest first.

    `order` has the block of each place on `axis`, where a block's places are not neighbours.
    """

    def __init__(
        self,
        s: Site,
        packed: ir.Value,
        scales: ir.Value,
        zeros: Maybe,
        shape: list[int],
        axis: int,
        size: int,
        bits: int,
        order: Array | None = None,
    ) -> None:
        if bits not in (2, 4, 8) or size < 1:
            raise Inexact(f"it has blocks of {size} numbers of {bits} bits")
        self._axis, self._bits = axis, bits
        by_block = [*shape[:axis], -(-shape[axis] // size), *shape[axis + 1 :]]
        self._order = np.arange(shape[axis]) // size if order is None else order[: shape[axis]]
        if len(self._order) < shape[axis] or not np.isin(self._order, range(by_block[axis])).all():
            raise Inexact("its g_idx does not give a block to each row")
        self._numbers = _Numbers(s.stored(packed), shape, bits)
        self._scales = _Numbers(s.stored(scales), by_block, bits)
        self._zeros = _Numbers(s.stored(zeros), by_block, bits) if zeros else None

    def scales(self) -> Array:
        return self._scales.read()

    def steps(self) -> Array:
        """Bytes without zero points are centered. ONNX's own types of four bits are not."""
        if self._zeros:
            return np.asarray(self._numbers.read() - self._spread(self._zeros.read()))
        return self._numbers.read() - (2 ** (self._bits - 1) if self._numbers.is_packed else 0)

    def values(self) -> Array:
        return np.asarray(self.steps() * self._spread(self.scales()))

    def _spread(self, by_block: Array) -> Array:
        return by_block.take(self._order, self._axis)


@dataclass(frozen=True)
class _Numbers:
    """Each row of packed numbers starts with a new byte, and may be padded at its end."""

    tensor: ir.TensorProtocol
    shape: list[int]
    bits: int

    def __post_init__(self) -> None:
        held, rows = self.tensor.size, math.prod(self.shape[:-1])
        if self.is_packed:
            fits = not held % rows and held // rows * 8 >= self.shape[-1] * self.bits
        else:
            fits = held == rows * self.shape[-1]
        if not fits:
            raise Inexact("the sizes of its weights, scales and zero points do not agree")

    @property
    def is_packed(self) -> bool:
        return self.tensor.dtype == _T.UINT8

    def read(self) -> Array:
        data = self.tensor.numpy().reshape(*self.shape[:-1], -1)
        if self.is_packed:
            parts = [data >> shift & 2**self.bits - 1 for shift in range(0, 8, self.bits)]
            data = np.stack(parts, -1).reshape(*self.shape[:-1], -1)[..., : self.shape[-1]]
        return data.astype(np.float32)
