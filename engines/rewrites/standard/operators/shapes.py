"""Inference rules for the operators that need shapes before they can be lowered.

Without them, each layer of a transformer would wait for one more inference of the whole graph.
"""

from engines.operators.traits import MICROSOFT
from engines.rules.operators.common import same_but
from engines.rules.proxies import Proxy
from engines.rules.registry import rule
from engines.rules.solver import Solver


@rule("RotaryEmbedding", domain=MICROSOFT)
def like_first(s: Solver, x: Proxy, out: Proxy) -> None:
    s.equals(out.dtype, x.dtype)
    s.equals(out.shape, x.shape)


@rule("Attention", domain=MICROSOFT)
def attention(
    s: Solver, x: Proxy, weights: Proxy, out: Proxy, *, qkv_hidden_sizes: tuple[int, ...] = ()
) -> None:
    @s.given(weights.shape)
    def _(sizes: tuple[int, ...]) -> None:
        _attended(s, x, out, qkv_hidden_sizes[-1] if qkv_hidden_sizes else sizes[-1] // 3)


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    s: Solver, x: Proxy, key: Proxy | None, value: Proxy | None, out: Proxy, *, num_heads: int = 1
) -> None:
    if value is not None:

        @s.given(value.shape)
        def _(sizes: tuple[int, ...]) -> None:
            _attended(s, x, out, sizes[-1] * (num_heads if len(sizes) == 4 else 1))


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    s: Solver, x: Proxy, key: Proxy | None, out: Proxy, *, num_heads: int = 1, kv_num_heads: int = 1
) -> None:
    @s.given(x.shape)
    def _(sizes: tuple[int, ...]) -> None:
        packed = num_heads + (0 if key else 2 * kv_num_heads)
        _attended(s, x, out, sizes[-1] // packed * num_heads)


def _attended(s: Solver, x: Proxy, out: Proxy, width: int) -> None:
    s.equals(out.dtype, x.dtype)
    same_but(s, out, x, {-1: width})
