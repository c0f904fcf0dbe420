"""Holds each proof to ONNX Runtime: rows that run together against each row alone."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnxruntime as ort

from engines.batching import prove
from engines.graph import intake
from engines.records.report import has_errors
from engines.rules import infer


@dataclass
class Tally:
    """Counts by (proved, independent on numbers), and the names of the false proofs and misses."""

    counts: Counter = field(default_factory=Counter)
    false: list = field(default_factory=list)
    missed: list = field(default_factory=list)

    def add(self, name, model, feeds, batched):
        """Each feed has all inputs. Those in `batched` are cut into rows if nothing is proved."""
        graph = intake.from_proto(model).model
        facts = infer(graph)
        if has_errors(facts.findings):
            return
        proof = prove(graph, facts)
        found = independent(model, feeds, proof.inputs or batched)
        if found is not None:
            self.counts[bool(proof.inputs), found] += 1
            if proof.inputs and not found:
                self.false.append(name)
            if found and not proof.inputs:
                self.missed.append(f"{name}: {proof.reason}")


def independent(model, feeds, batched):
    """None if ONNX Runtime cannot run the model either way."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return None
    verdicts = {_agrees(session, feed, batched) for feed in feeds} - {None}
    return all(verdicts) if verdicts else None


def _agrees(session, feed, batched):
    def run(part):
        try:
            return session.run(None, feed | {name: feed[name][part] for name in batched})
        except Exception:
            return None

    together = run(slice(None))
    apart = [run(slice(row, row + 1)) for row in range(len(feed[batched[0]]))]
    if together is None or None in apart:
        return None if together is None and None in apart else False
    return all(
        isinstance(whole, np.ndarray)
        and whole.shape[:1] == (len(apart),)
        and _same(whole[row : row + 1], alone)
        for row, results in enumerate(apart)
        for whole, alone in zip(together, results, strict=True)
    )


def _same(a, b):
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    margin = 1e-2 if a.dtype == np.float16 else 1e-4
    return np.allclose(a, b, rtol=margin, atol=margin, equal_nan=True)
