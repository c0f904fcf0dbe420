"""Takes this process's counts, and adds them to those of the other workers."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import ProcessCollector

from service.metrics.builds import BuildMetrics
from service.metrics.levels import GAUGES
from service.metrics.totals import Level, Snapshot, dump, restore
from service.metrics.traffic import Traffic

Labels = tuple[str, ...]


class ServerCounts:
    """The counters and gauges of all workers together, at one moment."""

    def __init__(self, snapshot: Snapshot) -> None:
        totals = snapshot["totals"]  # Empty if no worker has ever reported in time.
        self.cpu_seconds: float = totals.get("cpu_seconds", 0)
        self.restarts: int = totals.get("restarts", 0)
        self.builds = restore(BuildMetrics(), totals.get("builds", {}))
        self.unrouted = restore(Traffic(), totals.get("unrouted", {}))

        levels: dict[str, dict[Labels, list[float]]] = {name: defaultdict(list) for name in GAUGES}
        for name, labels, value in snapshot["levels"]:
            levels[name][tuple(labels)].append(value)
        self.levels = {
            name: {labels: GAUGES[name].combine(values) for labels, values in series.items()}
            for name, series in levels.items()
        }

        # A dead worker's totals include versions that have since been deleted.
        self.traffic: dict[Labels, Traffic] = {}
        for name, number, *_ in self.levels["tensorgate_model_info"]:
            if counted := totals["traffic"].get(f"{name}/{number}"):
                traffic = self.traffic[name, number] = restore(Traffic(), counted)
                traffic.waiting = int(self.levels["tensorgate_queue_length"].get((name, number), 0))


class Metrics:
    """`gather` returns the sum of every worker's `snapshot`."""

    def __init__(self, builds: BuildMetrics, gather: Callable[[], Awaitable[Snapshot]]) -> None:
        # Requests for what is not loaded count here, so that callers cannot add series.
        self.unrouted = Traffic()
        self.store_reachable = False
        self._builds, self._gather = builds, gather
        self._process = ProcessCollector(registry=None)

    async def collect(self) -> ServerCounts:
        return ServerCounts(await self._gather())

    def snapshot(
        self, versions: Iterable[tuple[str, int, Traffic]], levels: Iterable[Level]
    ) -> Snapshot:
        process = {s.name: s.value for family in self._process.collect() for s in family.samples}
        return {
            "totals": {
                "traffic": {f"{name}/{number}": dump(each) for name, number, each in versions},
                "unrouted": dump(self.unrouted),
                "builds": dump(self._builds),
                "cpu_seconds": process.get("process_cpu_seconds_total", 0),
            },
            "levels": [
                *levels,
                ("tensorgate_store_reachable", [], int(self.store_reachable)),
                *((name, [], value) for name, value in process.items() if name in GAUGES),
            ],
        }
