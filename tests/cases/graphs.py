"""Small graphs, written in ONNX's text syntax."""

import numpy as np
import onnx

from engines.graph import intake


def proto(text, opset=18, **weights):
    """Parse `(float[n] x) => (float[n] y) { y = Abs(x) }`. Keywords become initializers."""
    others = [f', "{domain}" : 1' for domain in ("com.example", "ai.onnx.ml") if domain in text]
    domains = f'"" : {opset}' + "".join(others)
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> g {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model


def graph(text, opset=18, **weights):
    """The same, after intake."""
    return intake.from_proto(proto(text, opset, **weights)).model
