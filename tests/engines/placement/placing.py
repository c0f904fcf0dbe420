"""Places small graphs, and summarises the result."""

import numpy as np

from engines.placement import place
from engines.profiles import choose_ranges
from engines.records.options import Options
from engines.records.targets import TARGETS
from engines.rules import infer

ORIN = TARGETS["orin-10"]


def profiles_of(model, **options):
    return choose_ranges(model, infer(model), Options.parse(options), ORIN).profiles


def placed(model, policy="dla-only", target="orin-10", **options):
    return place(model, infer(model), TARGETS[target], policy, profiles_of(model, **options))


def devices(result):
    return {name: node.device for name, node in result.placement.nodes.items()}


def codes(result, severity):
    return [finding.code for finding in result.findings if finding.severity == severity]


def halves(*shape):
    return np.ones(shape, np.float16)
