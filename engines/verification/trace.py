"""Every node's range and error, for one set of inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.graph.topology import name_of
from engines.inputs.cases import Case
from engines.records.verification import NodeTrace
from engines.reference.evaluator import Evaluator
from engines.reference.floats import finite_range
from engines.rules import Facts
from engines.verification.examination import Examiner

Trace = Callable[[NodeTrace], None]


def trace_case(
    evaluator: Evaluator,
    facts: Facts,
    examiner: Examiner,
    case: Case,
    wanted: Sequence[ir.Value],
    trace: Trace,
) -> None:
    theirs = examiner.expose(case, wanted)

    def observe(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> None:
        if node.graph is not evaluator.model.graph:
            return
        for value, ours in zip(node.outputs, results, strict=False):
            if value.name and isinstance(ours, np.ndarray):
                other, dtype = theirs.get(value.name), facts[value].dtype
                error = None if other is None else examiner.compare(value, ours, other).error
                low, high = finite_range(ours) or (None, None)
                trace(
                    NodeTrace(
                        node=name_of(node),
                        op=node.op_type,
                        tensor=value.name,
                        datatype=datatype_name(dtype.name) if dtype else None,
                        shape=list(ours.shape),
                        low=low,
                        high=high,
                        error=error,
                    )
                )

    evaluator.run(case.inputs, wanted, observe)
