"""Attentions and rotary embeddings, each beside ONNX Runtime's kernel."""

import numpy as np
import pytest

from engines.reference.evaluator import EvaluationError, Evaluator
from tests.engines.rewrites.standard.nodes import Fed, Node, floats, ints, recent

X = Fed(floats(2, 3, 8), ("batch", "length"))
COSINES, SINES = np.cos(3 * floats(12, 8)), np.sin(3 * floats(12, 8))


def masks(total):
    kept = (floats(2, 3, total) > -0.3).astype(np.int32)
    return {
        "none": None,
        "ends": Fed(ints(total - 1, total), ("batch",)),
        "keys": Fed(kept[:, 0], ("batch",)),
        "pairs": Fed(kept, ("batch",)),
    }


SETTINGS = [{}, {"unidirectional": 1, "mask_filter_value": -2.0, "scale": 0.7}]


@pytest.mark.parametrize("mask", masks(3))
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("past", [0, 2])
def test_attention(mask, settings, past):
    cache = Fed(floats(2, 2, 2, past, 4)) if past else None
    offsets = None if past else Fed(floats(1, 2, 3, 3))
    given = X, floats(8, 24), floats(24), masks(3 + past)[mask], cache, offsets
    Node("Attention", *given, outputs="yy" if past else "y", num_heads=2, **settings).check(
        within=3e-4 if mask == "pairs" and not settings else 2e-5
    )


def test_attention_with_starts_and_narrow_values():
    given = Fed(X.array), floats(8, 22), floats(22), Fed(ints(3, 2, 1, 0))
    Node("Attention", *given, num_heads=2, qkv_hidden_sizes=[8, 8, 6]).check()


def test_attention_in_fp16_takes_the_mask_value_of_fp32():
    x, weights, bias = (a.astype(np.float16) for a in (X.array, floats(8, 24) / 3, floats(24)))
    given = Fed(x, X.names), weights, bias, masks(3)["ends"]
    Node("Attention", *given, num_heads=2, mask_filter_value=-3.4e38).check(within=5e-3)


@pytest.mark.parametrize("mask", masks(3))
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("past", [0, 2])
def test_multi_head_attention(mask, settings, past):
    key, value = (Fed(floats(2, 3, 8, seed=seed), X.names) for seed in (1, 2))
    cache = [Fed(floats(2, 2, past, 4, seed=seed)) for seed in (1, 2)] if past else []
    given = X, key, value, floats(24), masks(3 + past)[mask], Fed(floats(2, 1, 3, 3 + past)), *cache
    Node("MultiHeadAttention", *given, outputs="yyy", num_heads=2, **settings).check(
        within=3e-4 if mask == "pairs" and not settings else 2e-5
    )


@pytest.mark.parametrize("shapes", [[(2, 5, 8), (2, 5, 6), (22,)], [(2, 2, 5, 4)] * 2 + [(24,)]])
@pytest.mark.parametrize("has_bias", [False, True])
def test_cross_attention(shapes, has_bias):
    key, value, bias = (floats(*shape, seed=seed) for seed, shape in enumerate(shapes))
    Node(
        "MultiHeadAttention", X, Fed(key), Fed(value), bias if has_bias else None, num_heads=2
    ).check()


@recent
@pytest.mark.parametrize(("queries", "keys"), [(1, 4), (3, 5), (4, 2), (3, 3)])
@pytest.mark.parametrize("past", [0, 2])
def test_causal_attention_whose_keys_have_their_own_length(queries, keys, past):
    query = Fed(floats(2, queries, 8), X.names)
    key, value = (Fed(floats(2, keys, 8, seed=seed), ("batch", "keys")) for seed in (1, 2))
    cache = [Fed(floats(2, 2, past, 4, seed=seed)) for seed in (1, 2)] if past else []
    given = query, key, value, None, None, None, *cache
    Node("MultiHeadAttention", *given, outputs="yyy", num_heads=2, unidirectional=1).check()


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[4], [[0, 1, 2], [7, 3, 11]]])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 32), {}),
        ((2, 2, 3, 16), {}),
        ((2, 3, 48), {"num_heads": 2, "rotary_embedding_dim": 16}),
        ((2, 2, 3, 24), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(interleaved, positions, shape, attributes):
    given = Fed(floats(*shape), ("batch",)), Fed(np.array(positions)), COSINES, SINES
    Node("RotaryEmbedding", *given, interleaved=interleaved, **attributes).check()


def grouped(count, past, lengths, total, *rest, packed=False, size=16, **attributes):
    rows = len(lengths)
    parts = [floats(rows, count, heads * size, seed=i) for i, heads in enumerate((4, 2, 2))]
    given = (
        [Fed(np.concatenate(parts, 2), X.names), None, None]
        if packed
        else [Fed(x, X.names) for x in parts]
    )
    given += [
        None if past is None else Fed(floats(rows, 2, past, size, seed=i), ("batch", 2, "past"))
        for i in (1, 2)
    ]
    given += [Fed(ints(*lengths) - 1, ("batch",)), np.int32(total), *rest]
    return Node(
        "GroupQueryAttention", *given, outputs="yyy", num_heads=4, kv_num_heads=2, **attributes
    )


# New tokens, the past's length, each row's own length, and the longest.
STEPS = [
    pytest.param((4, None, [4, 4], 4), id="prompt"),
    pytest.param((4, 0, [2, 4], 4), id="padded prompt", marks=recent),
    pytest.param((1, 4, [3, 5], 5), id="next token"),
    pytest.param((2, 3, [5], 5), id="next tokens"),
    pytest.param((1, 8, [3, 5], 5), id="fixed cache"),
]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "attributes",
    [
        {"scale": 0.1, "softcap": 0.8},
        {"packed": True, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "size": 32},
        pytest.param({"local_window_size": 2}, marks=recent),
        pytest.param({"local_window_size": 2, "softcap": 2.0}, marks=recent),
        pytest.param({"local_window_size": 2, "smooth_softmax": 1}, marks=recent),
        {"smooth_softmax": 1},
    ],
)
def test_group_query_attention(step, attributes):
    tables = [COSINES, SINES] if "do_rotary" in attributes else []
    grouped(*step, *tables, **attributes).check(14)


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_with_offsets_and_sinks(step):
    offsets = Fed(floats(1, 4, step[0], step[3]))
    grouped(*step, None, None, None, offsets, floats(4), softcap=2.0).check()


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_with_its_own_positions(step):
    positions = np.array([[5, 1, 7, 3], [2, 9, 4, 0]])[: len(step[2]), : step[0]]
    grouped(*step, COSINES, SINES, Fed(positions, X.names), do_rotary=1).check(11, 17)


@recent
@pytest.mark.parametrize("names", [(), ("batch", "keys")])
@pytest.mark.parametrize("rotary", [0, 1])
@pytest.mark.parametrize(
    "step", [(1, 5, [5, 3], 5), (1, 8, [5, 3], 5), (2, 5, [5], 5), (5, 5, [5, 3], 5)]
)
def test_a_layer_without_keys_of_its_own_attends_to_the_shared_cache(step, rotary, names):
    query, _, _, *rest = grouped(*step, *[COSINES, SINES] * rotary).given.values()
    none = Fed(floats(len(step[2]), 0, 32), names)
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": rotary}
    Node("GroupQueryAttention", query, none, none, *rest, outputs="yyy", **heads).check(17)


@pytest.mark.parametrize("step", [(3, 2, [2], 5), (1, 2, [5], 5), (2, 0, [0], 2)])
def test_lengths_that_fit_no_cache_are_an_error_and_no_answer(step):
    node = grouped(*step)

    with pytest.raises(EvaluationError, match="GatherElements"):
        Evaluator(node.standard().model).run(node.feed)


PROJECTED = X, floats(8, 24), floats(24)
PAST = Fed(floats(2, 2, 2, 4))


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (Node("Attention", *PROJECTED, num_heads=2, do_rotary=1), '"do_rotary" is "1"'),
        (Node("Attention", *PROJECTED, num_heads=3), "8 features do not divide into 3 heads"),
        (Node("Attention", *PROJECTED, Fed(ints(1, 2), ("m",)), num_heads=2), "is [m], for batch"),
        (Node("Attention", *PROJECTED, Fed(ints([[[1]]])), num_heads=2), "has 4 axes"),
        (
            Node("MultiHeadAttention", Fed(floats(2, 3, 2, 3, 4)), num_heads=2),
            'lacks the input "key"',
        ),
        (grouped(1, 4, [5], 5, *[None] * 7, floats(16), floats(16)), 'optional input "in14"'),
        (
            Node("MultiHeadAttention", X, X, X, *[None] * 3, PAST, PAST, num_heads=2),
            "gives no present",
        ),
        (grouped(1, 4, [5], 5, local_window_size=0), "window is empty"),
        (grouped(1, 4, [5], 5, sliding_window_cache=1), "sliding_window_cache"),
    ],
)
def test_an_unknown_form_is_left_as_it_is_with_the_reason(node, why):
    assert why in node.why_left()
