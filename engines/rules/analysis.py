"""Solves the rules of a whole graph to a fixpoint."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from engines.graph.topology import subgraphs
from engines.operators.traits import CONTROL_FLOW, MAYBE_RANDOM, MEASURES, op_of
from engines.records.report import Finding
from engines.rules import findings
from engines.rules.constraints import Constraint, Relation
from engines.rules.dims import TooComplex
from engines.rules.facts import Fact
from engines.rules.fallback import ask_onnx
from engines.rules.proxies import Conflict, Proxy
from engines.rules.registry import find_rule
from engines.rules.schemas import Schema, find_schema, newest_opset
from engines.rules.solver import Deduction, Solver
from engines.rules.sources import container_type, tensor_fact
from engines.rules.symbols import Symbols
from engines.rules.values import NotFoldable, is_small
from engines.text import quote

# Operators that draw random numbers, or whose subgraphs may read any tensor.
_UNPREDICTABLE = MAYBE_RANDOM | CONTROL_FLOW


@dataclass
class Shared:
    """What a graph has in common with its subgraphs."""

    opsets: Mapping[str, int]
    symbols: Symbols
    constraints: dict[tuple[Relation, ...], Constraint] = field(default_factory=dict)
    narrowed_by: dict[str, Constraint] = field(default_factory=dict)


@dataclass
class _Visit:
    solver: Solver
    schema: Schema | None
    inputs: list[Proxy | None]
    outputs: list[Proxy]


class Analysis:
    """One graph, solved for given inputs.

    A subgraph is `certain` if it runs whenever the model does. Only then does it constrain symbols.
    """

    def __init__(
        self, graph: ir.Graph, shared: Shared, outer: "Analysis | None" = None, certain: bool = True
    ) -> None:
        self.graph, self.shared, self.outer, self.certain = graph, shared, outer, certain
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.agenda: deque[tuple[Solver, Deduction]] = deque()
        self.proxies: dict[ir.Value, Proxy] = {}
        self.findings: list[Finding] = []
        self.without_rule: list[ir.Node] = []
        # What this graph needs if it runs, where it may not.
        self.if_run: list[Constraint] = []
        self._inner_facts: dict[ir.Value, Fact] = {}
        self._visits: dict[ir.Node, _Visit] = {}

    def run(self, inputs: Sequence[Proxy]) -> "Analysis":
        self.proxies.update(zip(self.graph.inputs, inputs, strict=True))
        for weight in self.graph.initializers.values():
            self.proxy(weight)
        unsettled = []
        for node in self.graph:
            visit = self._start(node)
            if self._inputs_are_known(visit):
                self._settle(visit)
            else:  # Later nodes may yet tell us more of its inputs.
                unsettled.append(visit)
        self._name_input_sizes(inputs)
        for visit in unsettled:
            self._settle(visit)
        for visit in self._visits.values():
            self._check_types(visit)
        return self

    def proxy(self, value: ir.Value) -> Proxy:
        proxy = self.proxies.get(value)
        if proxy is None:
            proxy = self.proxies[value] = self._new_proxy(value)
        return proxy

    def outputs(self) -> list[Proxy]:
        return [self.proxy(value) for value in self.graph.outputs]

    def facts(self) -> dict[ir.Value, Fact]:
        own = {v: p.fact() for v, p in self.proxies.items() if v.graph is self.graph}
        return self._inner_facts | own

    def subgraph(self, graph: ir.Graph, inputs: Sequence[Proxy], certain: bool) -> "Analysis":
        """Solve a subgraph. Nothing of it is kept unless it is then adopted."""
        return Analysis(graph, self.shared, self, certain and self.certain).run(inputs)

    def adopt(self, inner: "Analysis") -> None:
        self._inner_facts |= inner.facts()
        self.findings += inner.findings
        self.without_rule += inner.without_rule
        self.if_run += inner.if_run

    def constrain(self, constraint: Constraint, *, narrow: bool) -> None:
        if not self.certain:
            self.if_run.append(constraint)
            return
        self.shared.constraints.setdefault(constraint.alternatives, constraint)
        if narrow and len(constraint.alternatives) == 1 and constraint.alternatives[0].narrow():
            self.shared.narrowed_by.update(dict.fromkeys(constraint.symbols, constraint))

    def _new_proxy(self, value: ir.Value) -> Proxy:
        if self.outer is not None and value.graph is not self.graph:
            # A copy, since what a branch needs of a tensor says nothing unless that branch runs.
            return self.outer.proxy(value).copy()
        if value.const_value is not None and value.producer() is None:
            try:
                fact = tensor_fact(value.const_value)
                weight = Proxy.of(fact, value.name, f"the initializer {quote(value.name)}")
                weight.from_data = False
                return weight
            except Conflict as conflict:
                self.findings.append(findings.explain(conflict, None))
        return Proxy(value.name)

    def _start(self, node: ir.Node) -> _Visit:
        opset = self.shared.opsets.get(node.domain, 1)
        schema = find_schema(node.domain, node.op_type, opset)
        inputs = [None if value is None else self.proxy(value) for value in node.inputs]
        outputs = [self.proxy(value) for value in node.outputs]
        from_data = _reads_data(node, inputs)
        for out in outputs:
            out.from_data = from_data
        s = Solver(node, self)
        visit = self._visits[node] = _Visit(s, schema, inputs, outputs)
        if schema is not None:
            self._attempt(s, lambda: schema.check_form(node))
            if schema.since > opset and opset < newest_opset(node.domain):
                self.findings.append(findings.too_new(node, opset, schema.since))
        rule = find_rule(node, opset)
        if rule is None:
            self._fall_back(visit)
        elif not s.failed:
            if schema is None:
                self._attempt(s, lambda: rule.check_inputs(inputs))
            else:
                # Types have their own solver, so that shapes still flow past a type conflict.
                types = Solver(node, self)
                self._attempt(types, lambda: schema.state_types(types, inputs, outputs))
            self._attempt(s, lambda: rule.apply(s, inputs, outputs))
        self._drain()
        return visit

    def _fall_back(self, visit: _Visit) -> None:
        s, schema = visit.solver, visit.schema
        s.vague = True
        self.without_rule.append(s.node)
        if schema is not None:
            s.at_last(lambda: ask_onnx(s, schema, visit.inputs, visit.outputs))
        for body in subgraphs(s.node):
            inputs = [declared_proxy(value) for value in body.inputs]
            self.adopt(self.subgraph(body, inputs, certain=False))

    def _inputs_are_known(self, visit: _Visit) -> bool:
        return all(proxy is None or proxy.shape.get() is not None for proxy in visit.inputs)

    def _settle(self, visit: _Visit) -> None:
        """Run the rules that came last. Any size that is unknown even then depends on data."""
        s = visit.solver
        while s.deferred:
            self._attempt(s, s.deferred.pop(0))
            self._drain()
        for out in visit.outputs:
            for axis in out.shape:
                if axis.known is None and self._depends_on_data(visit):
                    s.equals(axis, self.shared.symbols.for_data(s.node))
                    self._drain()

    def _depends_on_data(self, visit: _Visit) -> bool:
        if visit.solver.failed or visit.solver.vague or not self._inputs_are_known(visit):
            return False
        return not any(_is_unfolded(proxy) for proxy in visit.inputs if proxy is not None)

    def _name_input_sizes(self, inputs: Sequence[Proxy]) -> None:
        """An input declared without a shape may have gained a rank from the nodes that read it."""
        if self.outer is not None or not self._visits:
            return
        s = next(iter(self._visits.values())).solver
        for proxy in inputs:
            for index, axis in enumerate(proxy.shape):
                if axis.known is None:
                    s.equals(axis, self.shared.symbols.for_input(proxy.name, index, None))
                    axis.origin = f"graph input {quote(proxy.name)}"
                    self._drain()

    def _check_types(self, visit: _Visit) -> None:
        if (schema := visit.schema) is not None:
            self._attempt(visit.solver, lambda: schema.check_types(visit.inputs, visit.outputs))

    def _drain(self) -> None:
        while self.agenda:
            self._attempt(*self.agenda.popleft())

    def _attempt(self, s: Solver, step: Deduction) -> None:
        if s.failed:
            return
        try:
            step()
        except Conflict as conflict:
            s.failed = True
            self._report(conflict, s.node)
        except (TooComplex, NotFoldable, OverflowError):
            s.vague = True
        except Exception as error:  # One odd node must not cost the user the whole report.
            self._check_types(self._visits[s.node])  # A rule may assume the types of its schema.
            if not s.failed:
                self.findings.append(findings.rule_failed(s.node, error))
            s.failed = True

    def _report(self, conflict: Conflict, node: ir.Node) -> None:
        inputs = self._visits[node].inputs
        finding = findings.explain(conflict, node, inputs, self.shared.narrowed_by)
        # An opset that we have not seen may allow what every earlier one forbids.
        if 0 < newest_opset(node.domain) < self.shared.opsets.get(node.domain, 1):
            finding = finding.model_copy(update={"severity": "warning"})
        self.findings.append(finding)


def _reads_data(node: ir.Node, inputs: Sequence[Proxy | None]) -> bool:
    if op_of(node) in MEASURES:
        return False
    return op_of(node) in _UNPREDICTABLE or any(x and x.from_data for x in inputs)


def _is_unfolded(proxy: Proxy) -> bool:
    """Whether shapes and constants decide this small value, though the rules could not tell how."""
    return not proxy.from_data and proxy.value.known is None and is_small(proxy.shape.get() or ())


def declared_proxy(value: ir.Value) -> Proxy:
    """A subgraph's input, with only its declared type."""
    container = container_type(value)
    dtype = None if container is not None else value.dtype or None
    proxy = Proxy.of(Fact(dtype), value.name, f"subgraph input {quote(value.name)}")
    proxy.container = container
    return proxy
