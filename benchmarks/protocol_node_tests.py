"""Uploads each ONNX node test that ONNX Runtime passes in process, and asks it in each encoding.

Usage: python -m benchmarks.protocol_node_tests [PART_OF_A_NAME ...]
"""

import sys
import tempfile
from pathlib import Path

from tests.cases.conformance import fault_through, passes_in_process, tensors_of
from tests.cases.node_tests import node_tests
from tests.grpc_calls import FLAGS
from tests.servers import Server


def count_misses(tests) -> int:
    misses = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), *FLAGS) as server,
    ):
        for done, test in enumerate(tests, 1):
            if fault := fault_through(server, test):
                misses += 1
                print(f"{test.name}: {fault}", flush=True)
            if done % 100 == 0:
                print(f"{done} done, {misses} missed", flush=True)
    return misses


def main() -> int:
    parts = sys.argv[1:] or [""]
    tests = [test for test in node_tests() if any(part in test.name for part in parts)]
    carried = [test for test in tests if tensors_of(test)]
    passing = [test for test in carried if passes_in_process(test)]
    print(
        f"{len(tests)} tests, {len(carried)} with types that a request can carry, "
        f"{len(passing)} that ONNX Runtime passes in process",
        flush=True,
    )
    misses = count_misses(passing)
    print(f"{len(passing) - misses} of {len(passing)} pass over HTTP and gRPC, in each encoding")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
