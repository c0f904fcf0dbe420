"""Takes this process's counts, and adds them to those of the other workers."""

import asyncio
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

        listed = {labels[:2] for labels in self.levels["tensorgate_model_info"]}
        names = {name for name, _ in listed}
        self.traffic: dict[Labels, Traffic] = {}
        # Of a model's deleted versions, and of the calls that named none of its versions.
        self.other_traffic: dict[Labels, Traffic] = {}
        for key, counted in sorted(totals.get("traffic", {}).items()):
            version = tuple(key.split("/"))
            if version[0] in names:  # A dead worker's totals include deleted models.
                traffic = restore(Traffic(), counted)
                traffic.waiting = int(self.levels["tensorgate_queue_length"].get(version, 0))
                (self.traffic if version in listed else self.other_traffic)[version] = traffic


class Metrics:
    """`gather` returns the sum of every worker's `snapshot`."""

    def __init__(self, builds: BuildMetrics, gather: Callable[[], Awaitable[Snapshot]]) -> None:
        # Requests for unknown models count here, so that callers cannot add series.
        self.unrouted = Traffic()
        self.store_reachable = False
        self._builds, self._gather = builds, gather
        self._rendering = asyncio.Lock()
        self._process = ProcessCollector(registry=None)

    async def render(self, write: Callable[[ServerCounts], bytes]) -> bytes:
        """Off the loop, and one at a time: with many models, each takes a while."""
        async with self._rendering:
            snapshot = await self._gather()
            return await asyncio.to_thread(lambda: write(ServerCounts(snapshot)))

    def snapshot(
        self, versions: Iterable[tuple[str, str, Traffic]], levels: Iterable[Level]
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
