"""Measure how much of each real model resolves, and hold every fact against ONNX Runtime.

Usage: python -m benchmarks.rules_real_models FOLDER   (benchmarks/real_models.py fills it)
"""

import sys
from pathlib import Path

import numpy as np
import onnx

from engines.graph import intake
from engines.records.files import ModelFiles
from engines.rules import evaluate, infer, symbols_of
from tests.cases.inference import EveryTensor, contradictions, strip_declarations

# The batch, and any other symbol.
SIZES = (1, 1), (2, 7), (3, 19)


def inputs_at(model, facts, sizes):
    inputs = {}
    for value in model.graph.inputs:
        fact = facts[value]
        inputs[value.name] = np.ones([evaluate(d, sizes) for d in fact.shape], fact.dtype.numpy())
    if "input_lengths" in inputs:  # Piper
        inputs["input_lengths"] *= inputs["input"].shape[1]
    return inputs


def measure(path):
    model = intake.load(ModelFiles(path)).model
    strip_declarations(model)
    facts = infer(model)
    outputs = [facts[value] for node in model.graph for value in node.outputs if value.name]
    known = [f for f in outputs if f.dtype and f.shape is not None and None not in f.shape]
    resolved = [
        fact
        for fact in known
        if not any(symbols_of(dim) & facts.data_dependent.keys() for dim in fact.shape)
    ]
    names = {name for v in model.graph.inputs for d in facts[v].shape for name in symbols_of(d)}
    faults, run = [finding.message for finding in facts.findings], EveryTensor(onnx.load(path))
    for batch, other in SIZES:
        sizes = {name: batch if name.startswith("batch") else other for name in names}
        faults += contradictions(model, facts, run(inputs_at(model, facts, sizes)), sizes)
    return len(outputs), len(resolved), len(known), faults


def main() -> int:
    paths = sorted(Path(sys.argv[1]).glob("*.onnx")) if len(sys.argv) == 2 else []
    if not paths:
        sys.exit(__doc__)
    print("model               outputs  by input symbols  with data-dependent ones  contradictions")
    passed = True
    for path in paths:
        outputs, resolved, known, faults = measure(path)
        shares = f"{resolved / outputs:>18.1%}{known / outputs:>26.1%}"
        print(f"{path.stem:<20}{outputs:>7,}{shares}{len(faults):>16}", *faults[:5], sep="\n  ")
        passed &= not faults and resolved >= outputs * (0.8 if path.stem == "piper" else 1)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
