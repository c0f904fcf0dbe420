"""ResNet-50 with the nodes that PyTorch exports, and seeded random weights."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def resnet50(batch="batch", width=64):
    """`width` is the number of channels after the first convolution."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []

    def add(op, *inputs, **attributes):
        name = f"/{len(nodes)}/{op}"
        nodes.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def weight(*shape, scale):
        values = rng.standard_normal(shape, np.float32) * np.float32(scale)
        weights.append(numpy_helper.from_array(values, f"weight_{len(weights)}"))
        return weights[-1].name

    def conv(x, before, after, kernel, stride=1):
        w = weight(after, before, kernel, kernel, scale=(before * kernel**2) ** -0.5)
        geometry = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4}
        return add("Conv", x, w, weight(after, scale=0.1), strides=[stride] * 2, **geometry)

    x = add("Relu", conv("pixel_values", 3, width, 7, stride=2))
    x, channels = add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), width
    for stage, blocks in enumerate([3, 4, 6, 3]):
        inner = width << stage
        for block in range(blocks):
            stride = 2 if block == 0 and stage > 0 else 1
            y = add("Relu", conv(x, channels, inner, 1))
            y = conv(add("Relu", conv(y, inner, inner, 3, stride)), inner, 4 * inner, 1)
            shortcut = conv(x, channels, 4 * inner, 1, stride) if block == 0 else x
            x, channels = add("Relu", add("Add", y, shortcut)), 4 * inner
    x = add("Flatten", add("GlobalAveragePool", x))
    add("Gemm", x, weight(1000, channels, scale=channels**-0.5), weight(1000, scale=0.1), transB=1)
    nodes[-1].output[0] = "logits"

    pixels = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, [batch, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, 1000])
    graph = helper.make_graph(nodes, "resnet50", [pixels], [logits], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
