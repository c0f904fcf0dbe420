"""Counts of requests and runs.

They are plain numbers, updated on the event loop alone and turned into series when scraped:
prometheus_client's own metrics take a lock for each update, which a small model would feel.
"""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate
from time import time

from service.errors import Kind, describe

_SECONDS = (*(step * 10**power / 1e5 for power in range(7) for step in (1, 2.5, 5)),)[2:]
_ROWS = tuple(float(2**power) for power in range(11))


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value

    def buckets(self) -> list[tuple[str, int]]:
        return list(zip([*map(str, self.bounds), "+Inf"], accumulate(self.counts), strict=True))


class Traffic:
    def __init__(self) -> None:
        self.successes = 0
        self.failures: defaultdict[Kind, int] = defaultdict(int)
        self.duration = Histogram(_SECONDS)  # Of each request, however it ended.
        self.queue = Histogram(_SECONDS)  # Of each request that was run.
        self.compute = Histogram(_SECONDS)  # Of each run that succeeded.
        self.batch_size = Histogram(_ROWS)
        self.waiting = 0  # Requests in the queue now.
        self.abandoned = 0  # Requests whose client left before the answer.
        self.beyond_range = 0  # Runs that no plan was built for.
        self.loads = self.early_reloads = 0
        self.load_seconds = 0.0
        self.evictions: defaultdict[str, int] = defaultdict(int)  # By their reason.
        self.last_success = 0.0  # Seconds since the epoch.
        # Totals over requests. Each request of a batch adds the whole run's time, as in Triton.
        self.failure_seconds = self.decode_seconds = self.encode_seconds = self.run_seconds = 0.0
        # By rows in a run: how many such runs there were, and their seconds.
        self.runs: defaultdict[int, int] = defaultdict(int)
        self.seconds_of_runs: defaultdict[int, float] = defaultdict(float)

    def count_success(self, seconds: float, decode_seconds: float, encode_seconds: float) -> None:
        self.successes += 1
        self.duration.observe(seconds)
        self.decode_seconds += decode_seconds
        self.encode_seconds += encode_seconds
        self.last_success = time()

    def count_failure(self, error: Exception, seconds: float) -> None:
        described = describe(error)
        self.failures[described[0] if described else "bug"] += 1
        self.duration.observe(seconds)
        self.failure_seconds += seconds

    def count_run(self, seconds: float, rows: int, requests: int) -> None:
        self.compute.observe(seconds)
        self.batch_size.observe(rows)
        self.run_seconds += seconds * requests
        self.runs[rows] += 1
        self.seconds_of_runs[rows] += seconds
