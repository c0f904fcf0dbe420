"""Plants faults in the FP32, FP16 and INT8 forms of real models, and counts those that are caught.

Usage: python -m benchmarks.verification_faults FOLDER NAME ... [--forms fp32 fp16 int8] [--seed 0]

ONNX Runtime's own tools make the forms. Each fault is planted after a random inner node, after
another where only the serving engine has it, as a fault of fusion would be, and at the output.
A fault counts if it moves the engine's answer beyond the tolerance on either of two inputs. The
first can be verification's own usual case, and verification never sees the second.
An INT8 form is also judged as a plan is: at TF32's tolerance, and with its quantized tensors from a
second build, which need not round as the first does.
"""

import argparse
import logging
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from benchmarks.verification_harness import default_profiles, load, onnxruntime_opener
from engines.comparison.differences import compare
from engines.comparison.tolerances import default_tolerances, precision_of
from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import data_dependent
from engines.inputs.generation import generate
from engines.records.options import Options
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rules import infer
from engines.verification.exposure import Exposure
from engines.verification.verifier import verify

FAULTS = ("scale", "offset", "channels", "row", "saturation")
PLACES = ("inner", "fused", "output")
VERDICTS = {True: "caught", False: "MISSED", None: "within the tolerance"}
TARGET = 0.99


def draw(model, rng):
    """Two rows of the usual shapes."""
    (profile,) = default_profiles(model)
    shapes = {name: [2, *bounds.opt[1:]] for name, bounds in profile.items()}
    return generate(model, infer(model), shapes, rng)


def make_form(path: Path, form: str, folder: Path, rng) -> Path:
    made = folder / f"{form}.onnx"
    if form == "fp32":
        return path
    if form == "fp16":
        narrow = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
        narrow.topological_sort()
        onnx.save(narrow.model, made)
        return made
    model = load(path)
    if sum(node.op_type == "Conv" for node in model.graph) < 5:
        quantization.quantize_dynamic(path, made, op_types_to_quantize=["MatMul"])
        return made
    rows = iter([draw(model, rng)])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(rows, None)

    quantization.quantize_static(path, made, Reader(), per_channel=True)
    return made


def plant(model, name: str, fault: str, seen, rng):
    """The graph with a fault in the named tensor, whose values are like those `seen`."""
    model = model.clone()
    value = ir.convenience.create_value_mapping(model.graph)[name]
    patch = Patch(value.producer(), Names.of(model), after=True)

    def number(x):
        return patch.constant(np.array(x, seen.dtype))

    def integers(*x):
        return patch.constant(np.int64(x))

    if fault == "scale":
        first = last = patch.add("Mul", value, number(1.02))
    elif fault == "offset":
        first = last = patch.add("Add", value, number(0.1 * seen.astype(float).std()))
    elif fault == "channels":
        axis = 1 if seen.ndim == 4 else -1
        order = np.arange(seen.shape[axis])
        pair = rng.choice(order, 2, replace=False)
        order[pair] = pair[::-1]
        first = last = patch.add("Gather", value, integers(*order), axis=axis)
    elif fault == "row":  # The last row repeats the first.
        first = patch.add("Identity", value)
        ends = (patch.add("Slice", first, integers(0), integers(n), integers(0)) for n in (-1, 1))
        last = patch.add("Concat", *ends, axis=0)
    else:
        limit = np.quantile(np.abs(seen.astype(float)), 0.99)
        first = last = patch.add("Clip", value, number(-limit), number(limit))
    patch.hand_over(value, last)
    first.producer().replace_input_with(0, value)
    return model


def sites(model, candidate, inputs, reopen, rng):
    """Random results of the model's sums and convolutions that have rows and channels."""
    facts, varying = infer(model), data_dependent(model.graph)
    names = [
        value.name
        for node in model.graph
        if node.op_type in ("Add", "Conv") and (value := node.outputs[0]) in varying
        if (shape := facts[value].shape) and len(shape) > 1
        if isinstance(shape[1 if len(shape) == 4 else -1], int)
    ]
    chosen = rng.choice(names, 2 * len(FAULTS)).tolist()
    return chosen, Exposure(candidate, reopen).read(chosen, inputs)


def trials(model, folder: Path, as_plan: bool, only_plan: bool, seed: int):
    """How each fault was judged, what it is, and whether it was caught: None if it is harmless."""
    rng, profiles = np.random.default_rng([seed, 1]), default_profiles(model)
    candidate, reopen = adapt_for_onnxruntime(model)[0], onnxruntime_opener(folder, 1)
    inputs, outputs = draw(model, rng), [value.name for value in model.graph.outputs]
    unseen = draw(model, np.random.default_rng([seed, 1, 1]))

    def answers_of(engine):
        return [answer for each in (inputs, unseen) for answer in engine.run(each, outputs)]

    right, facts = answers_of(reopen(candidate)), infer(model)
    inner, seen = sites(model, candidate, inputs, reopen, rng)
    for place in PLACES:
        for fault in FAULTS:
            name = outputs[0] if place == "output" else inner.pop()
            faulty = plant(candidate, name, fault, seen[name], rng)
            engine = reopen(faulty)
            answers = answers_of(engine)
            ways = {} if only_plan else {"shown": engine.traits}
            if as_plan:
                ways["plan"] = replace(engine.traits, bound_to_ranges=True, least_precision="TF32")
            for way, engine.traits in ways.items():
                limits = default_tolerances(precision_of(model, engine.traits.least_precision))
                pairs = zip(right, answers, strict=True)
                if any(compare(*pair, limits).problem for pair in pairs):
                    shown = faulty if place == "inner" else candidate
                    arguments = model, shown, engine, reopen, profiles, Options()
                    record = verify(*arguments, seed=seed, facts=facts)
                    yield way, f"{fault}, {place}, {name}", record.passed is False
                else:
                    yield way, f"{fault}, {place}, {name}", None
            shutil.rmtree(folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--forms", nargs="+", default=["fp32", "fp16", "int8"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only-plan", action="store_true", help="judge INT8 only as a plan")
    args, total = parser.parse_args(), Counter()
    logging.disable(logging.WARNING)
    for name in args.names:
        for form in args.forms:
            with tempfile.TemporaryDirectory() as made:
                folder, counts = Path(made), Counter()
                rng = np.random.default_rng(args.seed)
                model = load(make_form(args.folder / f"{name}.onnx", form, folder, rng))
                ways = form == "int8", args.only_plan
                for way, fault, caught in trials(model, folder / "runs", *ways, args.seed):
                    counts[way, caught] += 1
                    print(f"  {VERDICTS[caught]} ({way}): {fault}", flush=True)
            report(f"{name} {form}", counts)
            total += counts
    report("All", total)
    return int(total["shown", True] < TARGET * (total["shown", True] + total["shown", False]))


def report(title: str, counts: Counter) -> None:
    for way in dict.fromkeys(way for way, _ in counts):
        caught, missed, harmless = (counts[way, verdict] for verdict in (True, False, None))
        words = f"{caught} caught, {missed} missed, {harmless} within the tolerance"
        print(f"{title}{', as a plan' * (way == 'plan')}: {words}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
