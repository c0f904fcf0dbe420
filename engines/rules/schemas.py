"""What ONNX's own schemas say of a node: its arity, its attributes and its types."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from engines.datatypes import datatype_name
from engines.operators.traits import UNARY_LAYER, full_name, op_of
from engines.rules.choices import CHOICES
from engines.rules.proxies import BadAttribute, Conflict, Proxy, Slot
from engines.rules.solver import Solver
from engines.text import quote, quote_all

_DTYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
# TensorRT's unary layer takes these types whatever ONNX says, so a target's table judges them.
_UNARY_TYPES = frozenset({ir.DataType.INT8, ir.DataType.BFLOAT16})
_OPTION = OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Parameter:
    """An input or output. Those that share a `variable` have the same type."""

    name: str
    variable: str | None
    dtypes: frozenset[ir.DataType]
    required: bool
    takes_containers: bool


class Schema:
    """An `OpSchema`, copied out of C++ once because each access to it is slow."""

    def __init__(self, schema: OpSchema) -> None:
        self.original, self.since = schema, schema.since_version
        self._inputs = [_parameter(formal) for formal in schema.inputs]
        self._outputs = [_parameter(formal) for formal in schema.outputs]
        self._arity = (schema.min_input, schema.max_input), (schema.min_output, schema.max_output)
        is_unary = full_name(schema.name, schema.domain) in UNARY_LAYER - {"Not"}
        self._tolerated = _UNARY_TYPES if is_unary else frozenset()
        attributes = schema.attributes
        self._kinds = {name: _kind(a) for name, a in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]

    def check_form(self, node: ir.Node) -> None:
        """Raises Conflict for the wrong inputs, outputs or attributes."""
        counts = len(node.inputs), len(node.outputs)
        for side, count, (least, most) in zip(
            ("input", "output"), counts, self._arity, strict=True
        ):
            if not least <= count <= most:
                word, limit = ("least", least) if count < least else ("most", most)
                expected = f"at {word} {limit} {side}{'' if limit == 1 else 's'}"
                raise Conflict(f"expected {expected}, but got {count}", code="bad-arity")
        for index, value in enumerate(node.inputs):
            if value is None and (parameter := _at(self._inputs, index)).required:
                reason = f"the input {quote(parameter.name)} is required, but is left empty"
                raise Conflict(reason, code="bad-arity")
        self._check_attributes(node)

    def state_types(
        self, s: Solver, inputs: Sequence[Proxy | None], outputs: Sequence[Proxy]
    ) -> None:
        """Tensors that share a type variable have one dtype, and some have only one choice."""
        groups: dict[str, list[Slot]] = {}
        for parameters, proxies in (self._inputs, inputs), (self._outputs, outputs):
            for index, proxy in enumerate(proxies):
                if proxy is None or proxy.container is not None:
                    continue
                parameter = _at(parameters, index)
                if parameter.variable:
                    groups.setdefault(parameter.variable, []).append(proxy.dtype)
        for slots in groups.values():
            if len(slots) > 1:
                s.equals_all(slots)
        for index, out in enumerate(outputs):
            parameter = _at(self._outputs, index)
            only_one = len(parameter.dtypes) == 1 and not parameter.takes_containers
            if only_one and out.dtype.known is None:
                s.equals_all([out.dtype, *parameter.dtypes])

    def check_types(self, inputs: Sequence[Proxy | None], outputs: Sequence[Proxy]) -> None:
        """Raises Conflict for a type that the operator is not defined on."""
        for parameters, proxies in (self._inputs, inputs), (self._outputs, outputs):
            for index, proxy in enumerate(proxies):
                if proxy is None:
                    continue
                parameter, dtype = _at(parameters, index), proxy.dtype.known
                if proxy.container is not None and not parameter.takes_containers:
                    reason = f"{quote(parameter.name)} must be a tensor, but {quote(proxy.name)}"
                    raise Conflict(f"{reason} is not one", code="type-conflict")
                if dtype and dtype not in parameter.dtypes and dtype not in self._tolerated:
                    allowed = ", ".join(sorted(datatype_name(d.name) for d in parameter.dtypes))
                    raise Conflict(
                        f"at this opset ONNX defines {quote(parameter.name)} for "
                        f"{allowed or 'no tensor'}, but it is {datatype_name(dtype.name)}",
                        proxy.dtype,
                        code="type-not-allowed",
                    )

    def _check_attributes(self, node: ir.Node) -> None:
        for name in self._required:
            if name not in node.attributes:
                raise BadAttribute(f"the attribute {quote(name)} is required, but is missing")
        for name, attribute in node.attributes.items():
            kind = self._kinds.get(name)
            if kind is None and not self._tolerates(name):
                raise BadAttribute(
                    f"at this opset there is no attribute {quote(name)}; "
                    f"the operator takes {quote_all(sorted(self._kinds), 20)}"
                )
            if kind is not None and (attribute.type != kind or attribute.value is None):
                raise BadAttribute(
                    f"the attribute {quote(name)} must hold {kind.name}, but holds "
                    f"{'nothing' if attribute.value is None else attribute.type.name}"
                )

            choices = CHOICES.get((op_of(node), name))
            if kind and choices and attribute.value not in choices:
                raise BadAttribute(
                    f"the attribute {quote(name)} must be one of "
                    f"{quote_all(filter(None, choices))}, but is {quote(attribute.value)}"
                )

    def _tolerates(self, attribute: str) -> bool:
        # ONNX's checker makes the same two exceptions.
        return attribute.startswith("__") or self.original.name == "LayerNormalization"


@functools.lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """The schema in force at an opset, or else the first that the operator ever had."""
    if not onnx.defs.has(op_type, domain):
        return None
    newest = onnx.defs.get_schema(op_type, domain).since_version
    version = min(max(opset, 1), newest)
    while not onnx.defs.has(op_type, version, domain):
        version += 1
    return Schema(onnx.defs.get_schema(op_type, version, domain))


def has_schema(node: ir.Node) -> bool:
    return find_schema(node.domain, node.op_type, 1) is not None


@functools.cache
def newest_opset(domain: str) -> int:
    """The last opset that the installed onnx knows, or 0 for a domain that it does not know."""
    return int(onnx.defs.C.schema_version_map().get(domain, (0, 0))[1])


def _kind(attribute: OpSchema.Attribute) -> ir.AttributeType:
    return ir.AttributeType(int(attribute.type))  # type: ignore[call-overload,unused-ignore]


def _at(parameters: list[Parameter], index: int) -> Parameter:
    return parameters[min(index, len(parameters) - 1)]


def _parameter(formal: OpSchema.FormalParameter) -> Parameter:
    types, variable = formal.types, formal.type_str
    dtypes = frozenset(_DTYPES[name] for name in types if name in _DTYPES)
    return Parameter(
        name=formal.name,
        variable=variable if formal.is_homogeneous and "(" not in variable else None,
        dtypes=dtypes,
        required=formal.option != _OPTION.Optional,
        takes_containers=any(not name.startswith("tensor") for name in types),
    )
