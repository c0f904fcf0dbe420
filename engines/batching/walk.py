"""Gives every tensor of a graph its state, node by node."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

import engines.batching.operators  # noqa: F401  Registers the rules.
from engines.batching.registry import RULES
from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, SIZES, Fault, Rows, State, Unproved
from engines.graph.topology import subgraphs
from engines.operators.traits import ML, RANDOM, op_of
from engines.rules import Dim, Expr, Facts, symbols_of
from engines.rules.dims import TooComplex, exact_quotient
from engines.rules.registry import version_of
from engines.rules.schemas import has_schema
from engines.rules.values import NotFoldable, is_symbolic
from engines.text import format_shape

_STANDARD_DOMAINS = "", ML


class Walk:
    def __init__(self, model: ir.Model, facts: Facts, batch: Expr) -> None:
        self.facts, self.batch = facts, batch
        self._opsets = model.opset_imports
        self._states: dict[ir.Value, State] = {}
        self._order: dict[ir.Node, int] = {}

    def follow(self, graph: ir.Graph, inputs: Sequence[State]) -> list[State]:
        """The states of a graph's outputs, given those of its inputs."""
        self._states.update(zip(graph.inputs, inputs, strict=True))
        for node in graph:
            self._order[node] = len(self._order)
            self._states.update(zip(node.outputs, self._visit(node), strict=True))
        return [self.tensor(value).state for value in graph.outputs]

    def tensor(self, value: ir.Value) -> Tensor:
        # Only an initializer has no state of its own.
        return Tensor(value, self.facts[value], self._states.get(value, SHARED))

    def first_fault(self, states: Iterable[State]) -> Fault | None:
        faults = (state for state in states if isinstance(state, Fault))
        return min(faults, key=lambda fault: self._order[fault.node], default=None)

    def _visit(self, node: ir.Node) -> list[State]:
        if not node.outputs:
            return []
        s = Site(node, self)
        given = [x.state for x in s.inputs if x is not None]
        try:
            opset = self._check_known(s)
            if all(state is SHARED for state in given) and not subgraphs(node):
                return [SHARED] * len(node.outputs)
            return self._from_values(node) or self._by_rule(s, opset)
        except Unproved as error:
            why = str(error)
        except (TooComplex, NotFoldable):
            why = "has sizes that are too involved to follow"
        except (LookupError, TypeError, ValueError, AttributeError):
            # The rules of inference let a malformed node pass in a branch that may never run.
            why = "does not fit its operator's definition"
        return [self.first_fault(given) or Fault(node, why)] * len(node.outputs)

    def _check_known(self, s: Site) -> int:
        """Return the operator's version. Raises Unproved unless its inputs decide its results."""
        node = s.node
        version = version_of(node, self._opsets.get(node.domain, 1))
        is_standard = node.domain in _STANDARD_DOMAINS and has_schema(node)
        if version is None or not (is_standard or RULES.find(node.op_type, version, node.domain)):
            raise Unproved("is an unknown operator, which may do anything with the rows")
        if op_of(node) in RANDOM or _drops_at_random(s, version):
            raise Unproved("draws random numbers, so a row's result depends on its place")
        return version

    def _from_values(self, node: ir.Node) -> list[State]:
        """Where inference knows the very elements, as in arithmetic on shapes, that settles it."""
        states: list[State] = []
        for output in node.outputs:
            if (value := self.facts[output].value) is None:
                return []
            dims: list[Dim] = value.ravel().tolist() if is_symbolic(value) else []
            symbols = frozenset().union(*map(symbols_of, dims))
            if not all(map(self._is_steady, symbols)):
                return []
            states.append(SIZES if str(self.batch) in symbols else SHARED)
        return states

    def _is_steady(self, symbol: str) -> bool:
        """A size that data decides is the same in every run if its node is not at fault."""
        node = self.facts.data_dependent.get(symbol)
        return node is None or all(
            output in self._states and not isinstance(self._states[output], Fault)
            for output in node.outputs
        )

    def _by_rule(self, s: Site, opset: int) -> list[State]:
        function = RULES.find(s.node.op_type, opset, s.node.domain)
        if function is None:
            raise Unproved("is not known to keep rows apart")
        states = function(s)
        for output, state in zip(s.node.outputs, states, strict=True):
            if isinstance(state, Rows) and output.name:
                _check_layout(s, Tensor(output, self.facts[output], state), state)
        return states


def _check_layout(s: Site, out: Tensor, rows: Rows) -> None:
    """What a rule says must agree with the shape that was inferred without it."""
    axis, share = s.batch_axis(out)
    if axis != rows.axis or exact_quotient(share, rows.outer) is None:
        raise Unproved(f"deals the rows out over several axes of {format_shape(out.shape)}")


def _drops_at_random(s: Site, opset: int) -> bool:
    if op_of(s.node) != "Dropout":
        return False
    if opset < 7:
        return not s.node.attributes.get_int("is_test", 0)
    training = s.inputs[2] if len(s.inputs) > 2 else None
    return training is not None and any(training.integers)
