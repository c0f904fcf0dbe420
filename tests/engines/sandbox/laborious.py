"""A model for tests that must find a child at work."""

import numpy as np

from tests.cases.graphs import proto


def laborious(factor=2.0, links=2500):
    """Computes what `scaler` does, but takes about a second to check."""
    chain = "\n".join(f"t{link + 1} = Identity(t{link})" for link in range(links))
    body = f"t0 = Mul(x, k) {chain} y = Identity(t{links})"
    return proto(f"(float[n, 2] x) => (float[n, 2] y) {{ {body} }}", k=np.float32(factor))
