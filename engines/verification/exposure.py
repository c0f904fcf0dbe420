"""Gets a backend's inner tensors, by loading a variant of the graph that has them as outputs."""

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from engines.backends.base import Engine
from engines.datatypes import Array
from engines.errors import DeviceLost, EngineError
from engines.graph.editing import prune
from engines.graph.topology import data_dependent, name_of
from engines.inputs.cases import is_servable
from engines.rules import Facts, infer

Reopen = Callable[[ir.Model], Engine]


class Exposure:
    """Loads each variant once, since that may be a whole build. `failure` is the last refusal.

    With `cut`, a variant ends at the exposed tensors, so that the backend does no further work.
    """

    def __init__(self, candidate: ir.Model, reopen: Reopen, *, cut: bool = False) -> None:
        self._candidate, self._reopen, self._cut = candidate, reopen, cut
        self._names: list[str] = []
        self._engine: Engine | None = None
        self._asked: Sequence[str] | None = None
        self.failure: str | None = None

    def read(self, names: Sequence[str], inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The variant's outputs, with those of the named tensors that the backend can show."""
        if names != self._asked:
            self.close()
            self._asked = names
            self._load(names)
        if self._engine is None:
            return {}
        try:
            return dict(zip(self._names, self._engine.run(inputs, self._names), strict=True))
        except DeviceLost:
            raise
        except EngineError as error:
            self.failure = str(error)
            return {}

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = self._asked = None

    @functools.cached_property
    def _facts(self) -> Facts:
        return infer(self._candidate)

    def _load(self, names: Sequence[str]) -> None:
        graph, wanted = self._candidate.graph, set(names)
        every = [
            value
            for node in graph
            for value in node.outputs
            if value.name in wanted and not value.is_graph_output() and self._is_tensor(value)
        ]
        # TensorRT refuses some tensors as outputs, such as quantized ones and those of shapes.
        varying = data_dependent(graph)
        plain = [v for v in every if v in varying and self._dtype(v).numpy().itemsize > 1]
        for values in [every] if plain == every or not plain else [every, plain]:
            variant = self._variant({name_of(value): self._dtype(value) for value in values})
            try:
                self._engine = self._reopen(variant)
            except DeviceLost:
                raise
            except EngineError as error:
                self.failure = str(error)
            else:
                self._names = [name_of(v) for v in variant.graph.outputs]
                return

    def _dtype(self, value: ir.Value) -> ir.DataType:
        return self._facts[value].dtype or ir.DataType.UNDEFINED

    def _is_tensor(self, value: ir.Value) -> bool:
        op_type = node.op_type if (node := value.producer()) else ""
        collection = op_type.startswith(("Sequence", "Optional")) or op_type == "SplitToSequence"
        return is_servable(self._dtype(value)) and not collection

    def _variant(self, types: Mapping[str, ir.DataType]) -> ir.Model:
        variant = self._candidate.clone()
        ends = list(variant.graph.outputs)
        for node in variant.graph:
            for value in node.outputs:
                if value.name in types:
                    value.type = ir.TensorType(types[name_of(value)])
                    variant.graph.outputs.append(value)
        if self._cut and types:
            for value in ends:
                variant.graph.outputs.remove(value)
            prune(ends)
        return variant
