"""From upload to ready, for this checkout and another one, in turns.

Usage: python -m benchmarks.upload_time OTHER_CHECKOUT MODEL.onnx ...

Each upload goes to a new server with an empty store, so nothing is cached. "Ours" is the whole
time less the seconds that the record gives for TensorRT's builder.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.servers import Server

HERE = Path(__file__).parents[1]


def upload(checkout, model):
    """The whole time, and the builder's."""
    environment = {"PYTHONPATH": str(checkout.resolve())}
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), env=environment) as server:
        started = time.perf_counter()
        record = server.deploy("model", model)
        seconds = time.perf_counter() - started
    assert record["verification"]["passed"], record
    return seconds, sum(engine["seconds"] for engine in record["engines"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | Other: whole, ours | This: whole, ours | Ours, as a ratio |")
    for path in arguments.models:
        model = path.read_bytes()
        rounds = [
            [upload(checkout, model) for checkout in (arguments.other, HERE)]
            for _ in range(arguments.rounds)
        ]
        cells, ours = [], []
        for times in zip(*rounds, strict=True):
            ours.append(statistics.median(whole - builder for whole, builder in times))
            cells.append(
                f"{statistics.median(whole for whole, _ in times):.1f} s, {ours[-1]:.1f} s"
            )
        print(f"| {path.stem} | {' | '.join(cells)} | {ours[1] / ours[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
