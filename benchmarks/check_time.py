"""The wall time and peak memory of `tensorgate --help` and `check`, each as a whole process.

Usage: python -m benchmarks.check_time MODEL.onnx [flags of check]
"""

import resource
import statistics
import sys
import time

from tests.servers import tensorgate

ROUNDS = 9


def measure(*arguments: str) -> None:
    seconds = []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        result = tensorgate(*arguments)
        seconds.append(time.perf_counter() - started)
    del seconds[0]  # It warmed the caches.
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print((result.stdout or result.stderr).splitlines()[0])
    print(f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s, {megabytes:.0f} MiB")


if __name__ == "__main__":
    measure("--help")  # First, as the peak is that of all children so far.
    measure("check", *sys.argv[1:])
