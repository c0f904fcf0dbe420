"""Exports random chains of steps with both of PyTorch's exporters. It needs torch and onnxscript.

Usage: python -m benchmarks.exports.make FOLDER FIRST_SEED COUNT

Beside each SEED.onnx is SEED.npz, with two inputs of different shapes and PyTorch's answers.
"""

import argparse
import logging
import random
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.exports.steps import ANY, PICTURES, SEQUENCES

DYNAMO_EVERY = 5  # That exporter takes twenty times as long.


class Chain(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.layers = nn.ModuleList(step for step in steps if isinstance(step, nn.Module))

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


def draw_inputs(chance):
    """Two inputs, and the names of the axes in which they differ."""
    if chance.random() < 0.5:
        shape, other, names = [2, 4, 12, 16], [3, 4, 16, 20], {2: "height", 3: "width"}
    else:
        shape, other, names = [2, 6, 8], [3, 10, 8], {1: "sequence"}
    axes = chance.choice([{}, {0: "batch"}, {0: "batch", **names}, {0: "batch", **names}])
    second = [other[axis] if axis in axes else size for axis, size in enumerate(shape)]
    return [torch.randn(shape), torch.randn(second)], axes


def draw_chain(chance, inputs):
    steps, length = [], chance.randint(3, 7)
    while len(steps) < length:
        is_picture = inputs[0].dim() == 4
        table = chance.choice([ANY, PICTURES if is_picture else SEQUENCES])
        with suppress(RuntimeError, ValueError, AssertionError, IndexError):  # It does not fit.
            step = chance.choice(table)(inputs[0].shape[1 if is_picture else -1])
            step = step.eval() if isinstance(step, nn.Module) else step
            results = [step(x) for x in inputs]
            if all(y.isfinite().all() and min(y.shape) > 1 for y in results):
                steps.append(step)
                inputs = results
    return Chain(steps).eval(), inputs


def export(seed, folder):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    inputs, axes = draw_inputs(chance)
    chain, answers = draw_chain(chance, inputs)
    if seed % DYNAMO_EVERY:
        opset = chance.choice([13, 14, 16, 17, 17, 18, 20])
        how = {"dynamo": False, "dynamic_axes": {"x": axes}, "opset_version": opset}
    else:
        how = {"dynamo": True, "dynamic_shapes": (axes,), "external_data": False, "verbose": False}
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(chain, (inputs[0],), folder / f"{seed}.onnx", **names, **how)
    np.savez(folder / f"{seed}.npz", x0=inputs[0], x1=inputs[1], y0=answers[0], y1=answers[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    seeds, made = count(arguments.first), 0
    while made < arguments.count:
        with suppress(Exception):  # The exporter refuses the chain.
            export(next(seeds), arguments.folder)
            made += 1


if __name__ == "__main__":
    main()
