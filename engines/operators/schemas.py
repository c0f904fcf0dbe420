"""What ONNX's schemas say of a node's types."""

import functools
from dataclasses import dataclass

import onnx
import onnx_ir as ir


@dataclass(frozen=True)
class TypeVariables:
    """The variable, such as `T`, of each input and output, and the types that each can take."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: dict[str, list[str]]

    def allows(self, variable: str, dtype: ir.DataType) -> bool:
        return f"tensor({dtype.name.lower()})" in self.allowed.get(variable, [variable])


def type_variables(node: ir.Node, version: int) -> TypeVariables | None:
    """None for an operator that ONNX does not define."""
    return _look_up(node.domain, node.op_type, version, len(node.inputs), len(node.outputs))


@functools.lru_cache(maxsize=4096)
def _look_up(
    domain: str, op_type: str, version: int, inputs: int, outputs: int
) -> TypeVariables | None:
    try:
        schema = onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None
    # The last parameter stands for all the further ones of a variadic operator.
    given, made = ([p.type_str for p in side] or [""] for side in (schema.inputs, schema.outputs))
    return TypeVariables(
        tuple(given[min(i, len(given) - 1)] for i in range(inputs)),
        tuple(made[min(i, len(made) - 1)] for i in range(outputs)),
        {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints},
    )
