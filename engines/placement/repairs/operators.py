"""Single operators that the DLA can compute under another name."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, is_read, origin, prune
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.placement import limits
from engines.placement.eligibility import fits_the_dla
from engines.placement.sites import DlaSite, Scene
from engines.placement.windows import padding
from engines.records.report import Rewrite

# Returns what it did, or None if it leaves the node alone.
Repair = Callable[[DlaSite, Patch], str | None]


def respell_operators(scene: Scene, names: Names) -> list[Rewrite]:
    rewrites = []
    for node in list(scene.model.graph):
        site, (code, repair) = DlaSite(node, scene), _REPAIRS.get(op_of(node), ("", None))
        if repair is None or site.data != [node.inputs[0]]:
            continue
        fits = len(site.shape()) in (2, 4) and fits_the_dla(site.data[0], scene)
        if fits and (message := repair(site, Patch(node, names))):
            rewrites.append(Rewrite(code=code, node=origin(node), message=message))
    return rewrites


def _global_average(site: DlaSite, patch: Patch) -> str | None:
    """The mean of equal tiles' means is the mean of all."""
    op, shape = site.node.op_type, site.shape()
    given = site.constant(1)
    axes = site.attribute("axes", []) if given is None else given.tolist()
    if len(shape) != 4 or (op == "ReduceMean" and sorted(a % 4 for a in axes) != [2, 3]):
        return None
    value, (channels, height, width) = site.data[0], shape[1:]
    windows, rest = _tiles(height, width)
    if max(rest) not in limits.CONVOLUTION.kernel:
        return None
    steps: list[tuple[str, list[ir.Value], dict[str, object]]] = [
        ("AveragePool", [], {"kernel_shape": window, "strides": window}) for window in windows
    ]
    if max(rest) > 1:  # A prime beyond the pooling's window.
        weights = _like(site, np.full((channels, 1, *rest), 1 / (rest[0] * rest[1])), patch)
        steps.append(("Conv", [weights], {"kernel_shape": rest, "group": channels}))
    done = " and ".join(f"{name} {attributes['kernel_shape']}" for name, _, attributes in steps)
    if not site.attribute("keepdims", 1):
        steps.append(("Flatten", [], {}))
    for name, operands, attributes in steps[:-1]:
        value = patch.add(name, value, *operands, **attributes)
    name, operands, attributes = steps[-1]
    patch.become(name, value, *operands, **attributes)
    return f"{op} became {done}, which the DLA has."


def _tiles(height: int, width: int) -> tuple[list[list[int]], list[int]]:
    """Pooling windows that divide an image exactly, and the image that they leave."""
    windows: list[list[int]] = []
    rest = [height, width]
    while True:
        window = [max(n for n in limits.POOLING.kernel if size % n == 0) for size in rest]
        if window == [1, 1] and (windows or rest != [1, 1]):
            return windows, rest
        windows.append(window)
        rest = [size // side for size, side in zip(rest, window, strict=True)]


def _pass_through(site: DlaSite, patch: Patch) -> str | None:
    node, training = site.node, site.constant(2)
    result, *others = node.outputs
    if result.is_graph_output() or any(map(is_read, others)) or (training is not None and training):
        return None
    result.replace_all_uses_with(site.data[0])
    prune([result])
    return f"{node.op_type} changes nothing, and was removed since the DLA has no such layer."


def _negation(site: DlaSite, patch: Patch) -> str:
    patch.become("Mul", site.data[0], _like(site, -1, patch))
    return "Neg became a Mul by -1, which the DLA has."


def _hard_sigmoid(site: DlaSite, patch: Patch) -> str:
    op, value = site.node.op_type, site.data[0]
    slope = 1 / 6 if op == "HardSwish" else site.attribute("alpha", 0.2)
    scaled = patch.add("Mul", value, _like(site, slope, patch))
    operands = [patch.add("Add", scaled, _like(site, site.attribute("beta", 0.5), patch))]
    bounds = {"min": 0.0, "max": 1.0}
    if site.scene.opset >= 11:  # Where the bounds became inputs.
        operands += [_like(site, bound, patch) for bound in bounds.values()]
        bounds = {}
    if op == "HardSwish":
        patch.become("Mul", value, patch.add("Clip", *operands, **bounds))
    else:
        patch.become("Clip", *operands, **bounds)
    return f"{op} became Mul, Add and Clip, which the DLA has."


def _resize_by_scales(site: DlaSite, patch: Patch) -> str | None:
    before, after = site.shape(), site.result_shape
    if site.input(3) is None or len(after) != 4 or before[:2] != after[:2]:
        return None
    if any(new % old for old, new in zip(before, after, strict=True)):
        return None
    if site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None  # Its scales would apply to the crop, and the DLA lacks it anyway.
    scales = np.array(after, np.float32) / np.array(before, np.float32)
    kept = {name: a.value for name, a in site.node.attributes.items() if name != "axes"}
    patch.become("Resize", site.data[0], site.input(1), patch.constant(scales), **kept)
    return f"Its sizes became the scales {scales.tolist()}, since the DLA resizes only by scales."


def _pad_in_convolution(site: DlaSite, patch: Patch) -> str | None:
    given, fill, result = site.constant(1), site.constant(2), site.node.outputs[0]
    pads = list(site.attribute("pads", []) if given is None else given.tolist())
    zeros = site.attribute("mode", "constant") == "constant" and not site.attribute("value", 0)
    if not zeros or (fill is not None and fill.any()) or site.input(3) is not None:
        return None
    if len(pads) != 8 or any(pads[:2] + pads[4:6]) or min(pads) < 0 or result.is_graph_output():
        return None
    if [(op_of(reader), index) for reader, index in result.uses()] != [("Conv", 0)]:
        return None
    conv = DlaSite(result.consumers()[0], site.scene)
    kernel = conv.shape(1)[2:]
    if conv.attribute("auto_pad", "").startswith("SAME") or len(kernel) != 2:
        return None
    total = [a + b for a, b in zip(pads[2:4] + pads[6:], padding(conv, kernel), strict=True)]
    if any(pad >= side for pad, side in zip(total, kernel * 2, strict=True)):
        return None
    conv.node.attributes.pop("auto_pad", None)
    conv.node.attributes.add(ir.AttrInt64s("pads", total))
    conv.node.replace_input_with(0, site.data[0])
    prune([result])
    return "Pad was merged into the padding of the Conv after it, since the DLA has no Pad."


def _like(site: DlaSite, data: object, patch: Patch) -> ir.Value:
    """A constant of the type that the node computes in."""
    dtype = site.scene.facts[site.node.outputs[0]].dtype
    assert dtype is not None
    return patch.constant(np.asarray(data, dtype.numpy()))


_REPAIRS: dict[str, tuple[str, Repair]] = {
    "GlobalAveragePool": ("dla-average-pool", _global_average),
    "ReduceMean": ("dla-average-pool", _global_average),
    "Identity": ("dla-removed", _pass_through),
    "Dropout": ("dla-removed", _pass_through),
    "Neg": ("dla-arithmetic", _negation),
    "HardSigmoid": ("dla-arithmetic", _hard_sigmoid),
    "HardSwish": ("dla-arithmetic", _hard_sigmoid),
    "Resize": ("dla-resize-scales", _resize_by_scales),
    "Pad": ("dla-merged-pad", _pad_in_convolution),
}
