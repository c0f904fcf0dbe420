"""Runs a graph node by node with NumPy."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.errors import EngineError
from engines.graph.topology import name_of, named_subgraphs, reads, upstream
from engines.reference import kernels
from engines.reference.floats import is_float, round_to, widen
from engines.reference.kernels.halves import in_doubles, type_sources, without_halves
from engines.reference.kernels.registry import Kernel, to_array
from engines.text import quote, quote_all

# Sees a node, its inputs and its results. It may return other results, to go on with instead.
Observer = Callable[[ir.Node, Sequence[Any], Sequence[Any]], Sequence[Any] | None]
_Scope = ChainMap[ir.Value, Any]


class EvaluationError(EngineError):
    """The evaluator cannot finish this run."""


class MissingKernels(EvaluationError):
    def __init__(self, nodes: Iterable[ir.Node]) -> None:
        operators = sorted({node.op_type for node in nodes})
        super().__init__(f"The reference has no kernel for {quote_all(operators)}.")


class NodeFailed(EvaluationError):
    """A kernel refused its inputs."""

    def __init__(self, node: ir.Node, error: BaseException) -> None:
        while error.__cause__:
            error = error.__cause__
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        super().__init__(f"The reference cannot run {node.op_type} {quote(node.name)}: {cause}.")
        self.node = node


@dataclass(frozen=True)
class _Step:
    node: ir.Node
    last_uses: list[ir.Value]
    bodies: dict[str, ir.Graph]


class Evaluator:
    """A model with a kernel for each node. It keeps no state of a run, so threads may share it.

    FP16 and BF16 are always computed in FP32. With `rounding`, each result is then rounded to
    its own type, as on a GPU. Without it they are held, and returned, as FP32.

    A custom kernel is a function of a node's inputs, with the attributes as keywords. It overrides
    the built-in ones for its `(domain, op_type)` at every opset.
    """

    def __init__(
        self,
        model: ir.Model,
        custom_kernels: Mapping[tuple[str, str], Kernel] | None = None,
        *,
        rounding: bool = True,
    ) -> None:
        self.model = model
        self._rounding, self._wide = rounding, False
        self._kernels: dict[ir.Node, Kernel] = {}
        self._sources: dict[ir.Node, list[int | None] | None] = {}
        self.missing: list[ir.Node] = []
        for node in model.graph.all_nodes():
            version = model.opset_imports.get(node.domain, 1)
            stand_in = node if rounding else without_halves(node)
            if found := kernels.find(stand_in, version, custom_kernels or {}):
                self._kernels[node], self._sources[node] = found, type_sources(node, version)
            else:
                self.missing.append(node)
        self._schedules: dict[tuple[ir.Value, ...], list[_Step]] = {}
        self._bodies = {graph: _schedule(graph, graph.outputs) for graph in model.graph.subgraphs()}

    def widened(self) -> "Evaluator":
        """The same evaluator, computing each node in FP64 and rounding its results once."""
        wide = copy.copy(self)
        wide._wide = True
        return wide

    def run(
        self,
        inputs: Mapping[str, Any],
        wanted: Sequence[ir.Value] | None = None,
        observe: Observer | None = None,
    ) -> dict[str, Any]:
        """Compute the `wanted` values, by default the outputs, and nothing that they do not need.

        Raises:
            EvaluationError: A kernel is missing, or refuses its inputs.
        """
        graph = self.model.graph
        wanted = list(graph.outputs if wanted is None else wanted)
        if (steps := self._schedules.get(tuple(wanted))) is None:
            steps = self._schedules[tuple(wanted)] = _schedule(graph, wanted)
        if missing := [step.node for step in steps if step.node not in self._kernels]:
            raise MissingKernels(missing)
        scope = ChainMap({value: self._hold(inputs[name_of(value)]) for value in graph.inputs})
        with np.errstate(all="ignore"):
            results = self._run(steps, scope, wanted, observe)
        return dict(zip(map(name_of, wanted), results, strict=True))

    def apply(self, node: ir.Node, inputs: Sequence[Any], **bodies: Any) -> list[Any]:
        """Run one node."""
        if node not in self._kernels:
            raise MissingKernels([node])
        sources = self._sources[node]
        given = widen(list(inputs)) if sources else inputs
        if self._wide and sources:
            given = in_doubles(node, self.model.opset_imports.get(node.domain, 1), given)
        try:
            found = self._kernels[node](*given, **bodies)
        except EvaluationError:
            raise
        except Exception as error:  # NumPy and onnx.reference refuse inputs with any type of error.
            raise NodeFailed(node, error) from None
        found = found if isinstance(found, tuple) else (found,)
        results = [_tidy(result) for result in found[: len(node.outputs)]]
        if any(value.name for value in node.outputs[len(results) :]):
            raise NodeFailed(node, ValueError(f"its kernel has only {len(results)} results"))
        for index, source in enumerate((sources or [])[: len(results)]):
            if source is not None and is_float(inputs[source]) and is_float(results[index]):
                results[index] = round_to(results[index], inputs[source].dtype)
        return [self._hold(result) for result in results]

    def _run(
        self,
        steps: Sequence[_Step],
        scope: _Scope,
        wanted: Sequence[ir.Value],
        observe: Observer | None,
    ) -> list[Any]:
        for step in steps:
            self._take(step, scope, observe)
            for value in step.last_uses:
                scope.maps[0].pop(value, None)
        return [self._read(value, scope) for value in wanted]

    def _take(self, step: _Step, scope: _Scope, observe: Observer | None) -> None:
        node = step.node
        inputs = [self._read(value, scope) for value in node.inputs]
        bodies = {name: self._body(graph, scope, observe) for name, graph in step.bodies.items()}
        results: Sequence[Any] = self.apply(node, inputs, **bodies)
        if observe:
            results = observe(node, inputs, results) or results
        scope.update(zip(node.outputs, results, strict=False))

    def _body(self, graph: ir.Graph, scope: _Scope, observe: Observer | None) -> kernels.Body:
        def call(*inputs: Any) -> list[Any]:
            inner = scope.new_child(dict(zip(graph.inputs, inputs, strict=True)))
            return self._run(self._bodies[graph], inner, list(graph.outputs), observe)

        return kernels.Body(graph, call)

    def _read(self, value: ir.Value | None, scope: _Scope) -> Any:
        if value is None:
            return None
        # Weights are read at each use, so that a large model is never in memory as a whole.
        if value.const_value is not None and value not in scope:
            return self._hold(to_array(value.const_value))
        return scope[value]

    def _hold(self, value: Any) -> Any:
        return value if self._rounding else widen(value)


def chain(*observers: Observer | None) -> Observer:
    """One observer out of several. Each sees the results as the one before left them."""

    def observe(node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
        for observer in filter(None, observers):
            results = observer(node, inputs, results) or results
        return results

    return observe


def _schedule(graph: ir.Graph, wanted: Iterable[ir.Value]) -> list[_Step]:
    """The nodes to run, each with the tensors that can be freed after it."""
    later = set(wanted)
    needed = upstream(later)
    steps = []
    for node in reversed([node for node in graph if node in needed]):
        last_uses = [value for value in (*reads(node), *node.outputs) if value not in later]
        later.update(last_uses)
        steps.append(_Step(node, last_uses, named_subgraphs(node)))
    return steps[::-1]


def _tidy(result: Any) -> Any:
    if isinstance(result, np.generic):
        result = np.asarray(result)
    if isinstance(result, np.ndarray) and result.dtype.kind == "U":
        return result.astype(object)
    return result
