"""Measures a quantized graph against the float one, as the record's `accuracy` will."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import onnx_ir as ir

from engines.errors import BadInput
from engines.inputs.rows import Piece
from engines.quantization.running import Bench, Run
from engines.records.accuracy import Accuracy
from engines.records.progress import Progress
from engines.reference.floats import widen
from engines.verification.accuracy.kinds import Kind, kinds_of
from engines.verification.accuracy.measures import Tally


class Judge:
    def __init__(self, wide: Run, kinds: Mapping[str, Kind], bench: Bench) -> None:
        self._wide, self._kinds, self._bench = wide, kinds, bench

    def on_unseen(self, narrow: Run) -> Accuracy | None:
        rows = self._bench.rows
        return self._measure(
            narrow, (piece for _, piece in rows.read(rows.unseen)), rows.count(rows.unseen)
        )

    def on_all(self, narrow: Run) -> Accuracy | None:
        return self._measure(narrow, self._bench.rows.as_verified(), self._bench.rows.count())

    def _measure(self, narrow: Run, pieces: Iterable[Piece], total: int) -> Accuracy | None:
        """None if no output has an element."""
        tally = Tally(self._kinds)
        for piece in pieces:
            done = min(tally.rows, total)
            self._bench.on_progress(Progress(phase="Measuring agreement", done=done, total=total))
            try:
                expected = self._wide({name: widen(x) for name, x in piece.inputs.items()})
                tally.add(piece, expected, narrow(piece.inputs))
            except BadInput:  # Verification says so.
                continue
        return tally.record("float", "sample", "onnxruntime")


@contextmanager
def judging(wide: ir.Model, uploaded: ir.Model, bench: Bench) -> Iterator[Judge]:
    """`wide` takes FP32 where the upload takes FP16. The upload tells what each output holds."""
    with bench.open(wide) as run:
        yield Judge(run, kinds_of(uploaded, bench.signature), bench)
