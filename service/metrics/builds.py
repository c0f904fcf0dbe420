"""Counts of plans that were built, refused or found in the cache."""

from service.metrics.traffic import Histogram

_SECONDS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)


class BuildMetrics:
    def __init__(self) -> None:
        self.built = self.refused = self.cached = 0
        self.duration = Histogram(_SECONDS)

    def count(self, state: str, seconds: float, *, cached: bool) -> None:
        if cached:
            self.cached += 1
            return
        self.built += state == "built"
        self.refused += state == "refused"
        self.duration.observe(seconds)
