"""Layers whose definition has a batch axis. They read across every other one."""

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import Fault, Rows, State, Unproved
from engines.operators.traits import RECURRENT

_FIRST = [0]


@rule(
    "AveragePool", "Col2Im", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "ImageScaler",
    "InstanceNormalization", "LpPool", "LRN", "QLinearConv", "SpaceToDepth", "STFT",
    "TfIdfVectorizer",
)  # fmt: skip
def of_each_item(s: Site, x: Tensor) -> Rows:
    return s.carry((x, _FIRST if x.rank > 1 else []))


@rule("MaxPool")
def max_pool(s: Site, x: Tensor) -> list[State]:
    return [of_each_item(s, x), Fault(s.node, "counts its indices from the start of the batch")]


@rule("BatchNormalization")
def normalize_batch_unless_test(s: Site, x: Tensor, *, is_test: int = 0) -> Rows:
    return normalize_batch(s, x, training_mode=not is_test)


@rule("BatchNormalization", since=7)
def normalize_batch(s: Site, x: Tensor, *, training_mode: int = 0) -> Rows:
    if training_mode or any(output.name for output in s.node.outputs[1:]):
        raise Unproved(f"is in training mode, and takes its mean from all the rows of {x}")
    return s.carry((x, _FIRST))


@rule("GridSample")
def grid_sample(s: Site, x: Tensor, grid: Tensor) -> Rows:
    return s.carry((x, _FIRST), (grid, _FIRST))


@rule("AffineGrid")
def affine_grid(s: Site, theta: Tensor, size: Tensor) -> Rows:
    s.only_at(size, 0)
    if size.elements[0] != theta.shape[0]:
        raise Unproved(f"takes the number of its grids from {size}, and not from the rows")
    return s.carry((theta, _FIRST))


@rule("DeformConv")
def deform_conv(
    s: Site, x: Tensor, weights: Tensor, offset: Tensor, bias: Tensor | None, mask: Tensor | None
) -> Rows:
    return s.carry((x, _FIRST), (offset, _FIRST), (mask, _FIRST))


@rule(*RECURRENT)
def recurrent(
    s: Site,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    *,
    layout: int = 0,
) -> list[State]:
    batch = _FIRST if layout else [None, 0]
    outer = s.carry((x, batch), (lengths, _FIRST), (hidden, batch), (cell, batch)).outer
    return [Rows(axis, outer) for axis in ((0, 0, 0) if layout else (2, 1, 1))]


@rule("ReverseSequence")
def reverse_sequence(s: Site, x: Tensor, lengths: Tensor, *, batch_axis: int = 1) -> Rows:
    return s.carry((x, x.across(1 - batch_axis)), (lengths, [batch_axis]))


@rule("Attention")
def attention(
    s: Site, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *cache: Tensor | None
) -> Rows:
    rows = s.carry(*((x, _FIRST) for x in (query, key, value, *cache)))
    if mask is None:
        return rows
    return s.carry((query, _FIRST), (mask, mask.aligned(4)), broadcasts=True)


@rule("LinearAttention", "TensorScatter")
def all_by_item(s: Site, *inputs: Tensor | None) -> Rows:
    return s.carry(*((x, _FIRST) for x in inputs))


@rule("CausalConvWithState")
def causal_conv(
    s: Site, x: Tensor, weights: Tensor, bias: Tensor | None, past: Tensor | None
) -> Rows:
    return s.carry((x, _FIRST), (past, _FIRST))


@rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(s: Site, scores: Tensor, labels: Tensor, *, reduction: str = "mean") -> Rows:
    if reduction != "none":
        raise Unproved(f"takes the {reduction} of all the rows of {scores}")
    return s.carry((scores, _FIRST), (labels, _FIRST))


@rule("RotaryEmbedding")
def rotary_embedding(
    s: Site, x: Tensor, cosines: Tensor, sines: Tensor, positions: Tensor | None
) -> Rows:
    by_row = [positions] if positions else [cosines, sines]
    return s.carry(*((each, _FIRST) for each in (x, *by_row)))
