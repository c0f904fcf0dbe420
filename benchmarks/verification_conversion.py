"""Converts each ONNX node test to FP16 or BF16, and checks the result.

Usage: python -m benchmarks.verification_conversion [fp16|bf16] [PART_OF_A_NAME]

The converted graph must have no new blocker, and must verify on the rounding evaluator with other
inputs than those that the conversion saw.
"""

import sys
from collections import Counter

from benchmarks.verification_harness import RTX, default_profiles
from engines.graph import intake
from engines.records.options import Options
from engines.rewrites.precision import convert_precision
from engines.rules import infer
from engines.support import check_support
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases.node_tests import node_tests


def blockers(model, profiles):
    facts = infer(model)
    findings = [*facts.findings, *check_support(model, facts, RTX, profiles)]
    return [finding for finding in findings if finding.severity == "error"]


def convert_node_test(test, precision):
    """A word for the outcome, and what went wrong if anything did."""
    model = intake.from_proto(test.model()).model
    profiles = default_profiles(model)
    converted = convert_precision(model, infer(model), precision, profiles, [], RTX).model
    if converted is model:
        return "nothing to convert", None
    if not blockers(model, profiles) and (found := blockers(converted, profiles)):
        return "refused", found[0].message

    def check(candidate):
        engine = RoundingEngine(candidate)
        return verify(model, candidate, engine, RoundingEngine, profiles, Options(), seed=1)

    if (record := check(converted)).passed is False:
        if check(model).passed is False:
            return "rejected unconverted too", record.reason
        return "rejected", record.reason
    return "passed" if record.passed else "not compared", None


def main() -> int:
    precision, part = "".join(sys.argv[1:2]) or "fp16", "".join(sys.argv[2:])
    counts = Counter()
    for test in [test for test in node_tests() if part in test.name]:
        outcome, fault = convert_node_test(test, precision)
        counts[outcome] += 1
        if fault:
            print(f"{test.name}: {outcome}. {fault}", flush=True)
    print(dict(counts))
    return 1 if counts["refused"] or counts["rejected"] else 0


if __name__ == "__main__":
    sys.exit(main())
