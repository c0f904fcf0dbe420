"""Three small models on tensorgate, Triton and the floor, in interleaved rounds."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.race import workloads
from benchmarks.race.peers import Load, start
from benchmarks.race.tables import print_table, spread

PEERS = "tensorgate", "triton", "floor"


def run(rounds: int, seconds: int, only: list[str], plot: Path | None) -> None:
    models = workloads.small()
    cases = {
        f"{model.name}, {'binary' if binary else 'JSON'}": (model, binary)
        for model in models
        for binary in (False, True)
        if model.name in only or not only
    }
    loads: dict[tuple[str, str, int], list[Load]] = defaultdict(list)
    with ExitStack() as stack:
        peers = {name: stack.enter_context(start(name, models)) for name in PEERS}
        for case, (model, binary) in cases.items():
            # One turn of 32 JSON images takes Triton about a second.
            long = seconds * (3 if case == "image, JSON" else 1)
            for peer in peers.values():
                peer.check(model, binary)
            for turn in range(rounds):
                for name in PEERS[:: 1 if turn % 2 else -1]:
                    for connections, duration in [(32, long), (1, 1)][
                        : 1 if name == "floor" else 2
                    ]:
                        load = peers[name].load(model, binary, connections, duration)
                        assert not load.refused + load.broken, (case, name, load)
                        loads[case, name, connections].append(load)
                        peers[name].wait_until_idle()

    def middle(case: str, name: str, connections: int, field: str) -> float:
        return median(getattr(load, field) for load in loads[case, name, connections])

    def pair(case: str, connections: int, field: str) -> str:
        return " / ".join(f"{middle(case, name, connections, field):,.2f}" for name in PEERS[:2])

    ratios = {
        case: [
            a.rate / b.rate for a, b in zip(*(loads[case, n, 32] for n in PEERS[:2]), strict=True)
        ]
        for case in cases
    }
    print_table(
        ["Workload", *PEERS, "Times Triton", "Median at 1, ms", "p99 at 32, ms"],
        [
            [
                case,
                *(f"{middle(case, name, 32, 'rate'):,.0f}" for name in PEERS),
                spread(ratios[case]),
                pair(case, 1, "p50_ms"),
                pair(case, 32, "p99_ms"),
            ]
            for case in cases
        ],
    )
    if plot:
        _plot(ratios, plot)


def _plot(ratios: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(ratios), [median(each) for each in ratios.values()], 0.6, color="#8fb4e3")
    for row, each in enumerate(ratios.values()):
        axes.plot(each, [row] * len(each), ".", color="#17365d")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Requests a second, as a multiple of Triton's (bar: median; dots: rounds)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
