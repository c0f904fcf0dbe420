"""Small files that hold long or deep graphs."""

import onnx
from onnx import helper

from tests.cases.graphs import proto

_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]


def _model(node, functions=()):
    model = proto("(float[2] x, bool c) => (float[2] y) { y = Abs(x) }")
    model.graph.node[0].CopyFrom(node)
    model.opset_import.append(_OPSETS[1])
    model.functions.extend(functions)
    return model


def _call(level, source, result):
    return helper.make_node(f"f{level}", [source, "c"], [result], domain="local")


def _function(level, nodes, attributes=()):
    return helper.make_function("local", f"f{level}", ["x", "c"], ["y"], nodes, _OPSETS, attributes)


def chain(nodes):
    lines = " ".join(f"t{i + 1} = Abs(t{i})" for i in range(nodes))
    return proto(f"(float[2] t0) => (float[2] t{nodes}) {{ {lines} }}")


def nested_branches(levels):
    """It has 2 * levels + 1 nodes. Made in place, since protobuf copies by parsing."""
    model = _model(helper.make_node("Abs", ["x"], ["y"]))
    node = model.graph.node[0]
    for level in range(levels):
        node.op_type, node.input[0] = "If", "c"
        for name in "else_branch", "then_branch":
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.name = f"{name}{level}"
            graph.output.append(helper.make_tensor_value_info(graph.name, 1, [2]))
            inner = graph.node.add(op_type="Abs", input=["x"], output=[graph.name])
        node = inner
    return model


def nested_functions(levels, calls=1):
    """Each function calls the one below it `calls` times, and the lowest is one Abs."""
    names = ["x", *(f"t{i}" for i in range(calls - 1)), "y"]
    functions = [_function(1, [helper.make_node("Abs", ["x"], ["y"])])]
    functions += [
        _function(level + 1, [_call(level, names[i], names[i + 1]) for i in range(calls)])
        for level in range(1, levels)
    ]
    return _model(_call(levels, "x", "y"), functions)


def passed_branches(levels):
    """Each function makes two copies of a graph that it is given, and passes both on."""

    def branching(result):
        node = helper.make_node("If", ["c"], [result])
        for name in "then_branch", "else_branch":
            node.attribute.add(name=name, ref_attr_name="body", type=onnx.AttributeProto.GRAPH)
        return node

    def passing(level, node):
        call, output = _call(level, "x", "y"), helper.make_tensor_value_info("z", 1, [2])
        body = helper.make_graph([node], "body", [], [output])
        call.attribute.append(helper.make_attribute("body", body))
        return call

    functions = [_function(1, [branching("y")], ["body"])]
    functions += [
        _function(level + 1, [passing(level, branching("z"))], ["body"])
        for level in range(1, levels)
    ]
    return _model(passing(levels, helper.make_node("Abs", ["x"], ["z"])), functions)
