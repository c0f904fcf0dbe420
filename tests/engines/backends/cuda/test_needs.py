import pytest

from engines.backends.cuda.needs import needs_of

WIDE = "w = Cast<to=1>(c)"


@pytest.mark.parametrize(
    ("rest", "allowed"),
    [
        ("y = Cast<to=1>(c)", True),
        ("p = MatMul(c, c) y = Cast<to=1>(p)", True),
        (f"{WIDE} y = Softmax(w)", True),
        (f"{WIDE} y = MatMul(w, w)", False),
        (f"{WIDE} y = ConvTranspose(w, w)", False),
        (f"{WIDE} y = com.example.Mystery(w)", False),
    ],
)
def test_tf32_is_allowed_only_where_it_can_round_nothing(model, rest, allowed):
    saved = model(f"(float16[1,1,1,1] x) => (float[] y) {{ c = Conv(x, x) {rest} }}")

    assert needs_of(saved.path).only_half_convolves is allowed
