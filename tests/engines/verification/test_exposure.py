import numpy as np
import pytest

from benchmarks.verification_harness import onnxruntime_opener
from engines.verification.exposure import Exposure
from tests.cases.graphs import graph


@pytest.mark.parametrize("cut", [False, True])
def test_text_is_shown_beside_numbers(cut, tmp_path):
    nodes = "text = Identity(x)  number = Cast<to=1>(text)  y = Neg(number)"
    exposure = Exposure(
        graph(f"(string[2] x) => (y) {{ {nodes} }}"), onnxruntime_opener(tmp_path), cut=cut
    )

    shown = exposure.read(["text", "number"], {"x": np.array(["1.5", "-2"], object)})

    assert (shown["text"].tolist(), shown["number"].tolist()) == (["1.5", "-2"], [1.5, -2])
