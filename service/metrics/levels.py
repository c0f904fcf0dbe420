"""The gauges, and how the values of several processes become one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

MODEL = ("model", "version")


class Gauge(NamedTuple):
    meaning: str
    labels: tuple[str, ...]
    combine: Callable[[Iterable[float]], float]


GAUGES = {
    "tensorgate_model_info": Gauge(
        "Each version's state, and the backend that serves it.", (*MODEL, "state", "backend"), max
    ),
    "tensorgate_model_device": Gauge(
        "Where each loaded version runs, and whether it fell back there from a GPU.",
        (*MODEL, "device", "fallback"),
        max,
    ),
    "tensorgate_model_stage_work_ratio": Gauge(
        "The share of the work in each stage, with where it runs.",
        (*MODEL, "stage", "backend", "device"),
        max,
    ),
    "tensorgate_model_dla_work_ratio": Gauge("The share of the work on a DLA.", MODEL, min),
    "tensorgate_model_default_version": Gauge(
        "The version that answers when a request names none.", ("model",), min
    ),
    "tensorgate_model_held": Gauge("1 for a version that is kept from going live.", MODEL, max),
    "tensorgate_model_resident": Gauge("The workers that have a version in memory.", MODEL, sum),
    "tensorgate_model_memory_bytes": Gauge(
        "What a loaded version takes of the budget.", (*MODEL, "device"), sum
    ),
    "tensorgate_memory_budget_bytes": Gauge("The memory budget.", ("device",), sum),
    "tensorgate_memory_used_bytes": Gauge(
        "What models, runs and unsent answers take of the budget.", ("device", "use"), sum
    ),
    "tensorgate_queue_length": Gauge("Requests that wait for the engine.", MODEL, sum),
    "tensorgate_verification_passed": Gauge("1 if the engine matched the reference.", MODEL, min),
    "tensorgate_verification_max_abs_error": Gauge("The worst absolute error.", MODEL, max),
    "tensorgate_verification_max_rel_error": Gauge("The worst relative error.", MODEL, max),
    "tensorgate_builds_in_progress": Gauge("Versions on their way to being ready.", (), max),
    "tensorgate_store_reachable": Gauge("1 if the store answered when last read.", (), min),
    "tensorgate_workers": Gauge("Serving processes that answered.", (), sum),
    "process_virtual_memory_bytes": Gauge("Virtual memory size in bytes.", (), sum),
    "process_resident_memory_bytes": Gauge("Resident memory size in bytes.", (), sum),
    "process_start_time_seconds": Gauge("Start time of the oldest serving process.", (), min),
    "process_open_fds": Gauge("Number of open file descriptors.", (), sum),
    "process_max_fds": Gauge("Maximum number of open file descriptors.", (), sum),
}
