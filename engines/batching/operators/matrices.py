"""Products. Rows may lie along any axis that is not summed over."""

from engines.batching.registry import rule
from engines.batching.site import Axes, Site, Tensor
from engines.batching.states import Rows


@rule("MatMul")
def matmul(s: Site, a: Tensor, b: Tensor) -> Rows:
    stacked = max(a.rank, b.rank, 2) - 2

    def axes(x: Tensor, matrix: Axes) -> Axes:
        return [None] if x.rank == 1 else [*range(stacked - x.rank + 2, stacked), *matrix]

    left, right = axes(a, [stacked, None]), axes(b, [None, s.out.rank - 1])
    return s.carry((a, left), (b, right), broadcasts=True)


def _per_tensor(s: Site, x: Tensor, *factors: Tensor | None) -> None:
    """A factor for each row or column of a matrix must not meet the rows of the batch."""
    if isinstance(x.state, Rows):
        varied = [f for f in factors if f and any(size != 1 for size in f.shape)]
        s.carry((x, x.across()), *((f, [x.state.axis]) for f in varied))


@rule("MatMulInteger")
def matmul_integer(
    s: Site, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> Rows:
    s.require_shared([a_zero, b_zero])
    _per_tensor(s, a, a_zero)
    _per_tensor(s, b, b_zero)
    return matmul(s, a, b)


@rule("QLinearMatMul")
def matmul_quantized(s: Site, *inputs: Tensor) -> Rows:
    a, a_scale, a_zero, b, b_scale, b_zero, *of_result = inputs
    s.require_shared([a_scale, a_zero, b_scale, b_zero, *of_result])
    _per_tensor(s, a, a_scale, a_zero, *of_result)
    _per_tensor(s, b, b_scale, b_zero, *of_result)
    return matmul(s, a, b)


@rule("Gemm")
def gemm(s: Site, a: Tensor, b: Tensor, c: Tensor | None) -> Rows:
    flipped = s.node.attributes.get_int
    left = [None, 0] if flipped("transA", 0) else [0, None]
    right = [1, None] if flipped("transB", 0) else [None, 1]
    return s.carry((a, left), (b, right), (c, c.aligned(2) if c else []), broadcasts=True)


@rule("Einsum")
def einsum(s: Site, *inputs: Tensor, equation: str) -> Rows:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
        result = "..." * ("..." in terms) + "".join(once)
    places = {label: axis for axis, label in enumerate(_labels(result, s.out.rank))}
    operands = [
        (x, [places.get(label) for label in _labels(term, x.rank)])
        for x, term in zip(inputs, terms.split(","), strict=True)
    ]
    return s.carry(*operands, broadcasts=True)


def _labels(term: str, rank: int) -> list[str | int]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@rule("Det", "Trilu")
def of_each_matrix(s: Site, x: Tensor) -> Rows:
    return s.carry((x, x.leading(-2)))
