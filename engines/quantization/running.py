"""Runs the graphs of a calibration, with ONNX Runtime on the CPU."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.datatypes import Array
from engines.errors import BadInput, BadOptions
from engines.graph.names import all_values
from engines.graph.saving import save
from engines.graph.topology import name_of
from engines.inputs.rows import Piece
from engines.quantization.rows import Rows
from engines.records.progress import OnProgress, Progress
from engines.records.signature import Signature
from engines.reference.floats import is_float
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.text import quote

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class Bench:
    """The samples, and the means to run graphs on them."""

    rows: Rows
    signature: Signature
    on_progress: OnProgress

    @contextmanager
    def open(self, model: ir.Model, tensors: Sequence[str] = ()) -> Iterator[Run]:
        """A function that gives these tensors of the graph, or else its outputs."""
        model, defaults = model.clone(), self.signature.default_inputs()
        given = {name_of(value) for value in model.graph.inputs} & set(tensors)
        if computed := [name for name in dict.fromkeys(tensors) if name not in given]:
            values = {
                value.name: value for value in all_values(model) if value.graph is model.graph
            }
            model.graph.outputs.clear()
            for name in computed:
                values[name].type = values[name].type or ir.TensorType(ir.DataType.FLOAT)
                model.graph.outputs.append(values[name])
        names = list(map(name_of, model.graph.outputs))
        with tempfile.TemporaryDirectory(prefix="tensorgate-") as folder:
            path = save(adapt_for_onnxruntime(model)[0], Path(folder))
            with closing(OnnxRuntimeEngine(path)) as engine:

                def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
                    feed = defaults | dict(inputs)
                    results = dict(zip(names, engine.run(feed, names), strict=True))
                    return results | {name: feed[name] for name in given}

                yield run

    def over(
        self, keys: Sequence[bytes], run: Run, phase: str
    ) -> Iterator[tuple[Piece, dict[str, Array]]]:
        """These rows with their results, one at a time."""
        for done, (file, piece) in enumerate(self.rows.read(keys)):
            self.on_progress(Progress(phase=phase, done=done, total=len(keys)))
            try:
                results = run(piece.inputs)
            except BadInput as error:
                raise BadOptions(f"Sample {quote(file)}: {error}") from None
            # A model may mend NaN in its inputs, as a stand-in for missing values.
            if (name := _with_nan(piece.inputs)) and _with_nan(results):
                raise BadOptions(
                    f"Sample {quote(file)}: {quote(name)} has NaN, which has no range."
                )
            yield piece, results


def _with_nan(arrays: Mapping[str, Array]) -> str | None:
    return next((name for name, x in arrays.items() if is_float(x) and np.isnan(x).any()), None)
