"""Check every proof of independent rows on numbers, over ONNX's node tests and random graphs.

Usage: python -m benchmarks.batching_soundness [RANDOM_GRAPHS] [--list] [--expanded]

--expanded adds the node tests' function bodies, which take several times as long.
"""

import sys

import onnx

from tests.cases.node_tests import node_tests
from tests.engines.batching.node_variants import try_node_test
from tests.engines.batching.random_graphs import try_random_graph
from tests.engines.batching.trying import Tally


def sweep(title, attempt, cases) -> Tally:
    tally = Tally()
    for case in cases:
        attempt(case, tally)
    for line in tally.false + (tally.missed if "--list" in sys.argv else []):
        print(line)
    counts = tally.counts
    print(
        f"{title}: {counts.total():,} ran, {counts[True, True]:,} proved rightly, "
        f"{len(tally.false)} proved wrongly, {counts[False, False]:,} refused rightly, "
        f"{len(tally.missed):,} refused though the numbers agree",
        flush=True,
    )
    return tally


def main() -> int:
    count = next((int(word) for word in sys.argv[1:] if word.isdigit()), 3000)
    tests = [t for t in node_tests() if "--expanded" in sys.argv or "expanded" not in t.name]
    tallies = [
        sweep(f"variants of onnx {onnx.__version__}'s node tests", try_node_test, tests),
        sweep("random graphs", try_random_graph, range(count)),
    ]
    return int(any(tally.false for tally in tallies))


if __name__ == "__main__":
    sys.exit(main())
