"""Whether a server's memory, descriptors and threads stay flat under long wear.

First rounds of load, infer and unload, and then a mixture of good, bad and abandoned requests.
Each is measured from the end of its first tenth, which fills the caches. Exits with 1 on growth.

Usage: python -m benchmarks.soak [--rounds 200] [--seconds 600]
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from tests.servers import Server
from tests.service.lifecycle import soaking

MODEL_MEBIBYTES, PARTS = 16, 10
SPARE = soaking.Footprint(mebibytes=8, descriptors=0, threads=8)  # Thread pools fill up slowly.


def stays_flat(server: Server, title: str, part: Callable[[], str]) -> bool:
    print(f"{title}\n{'MiB':>8} {'descriptors':>12} {'threads':>8}")
    samples = []
    for _ in range(PARTS):
        done = part()
        time.sleep(0.5)  # For the server to notice the last closed connections.
        samples.append(now := soaking.footprint(server))
        print(f"{now.mebibytes:8.1f} {now.descriptors:12} {now.threads:8}   {done}", flush=True)
    # The least of three, as a sample can catch a file that a chore has open.
    last = map(min, *samples[-3:])
    growth = soaking.Footprint(*(end - start for start, end in zip(samples[0], last, strict=True)))
    print(f"{growth.mebibytes:+8.1f} {growth.descriptors:+12} {growth.threads:+8}   growth\n")
    return all(grown <= spare for grown, spare in zip(growth, SPARE, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    flags, seeds = parser.parse_args(), count()

    def cycle() -> str:
        soaking.load_and_unload(server, "heavy", flags.rounds // PARTS)
        return f"{flags.rounds // PARTS} rounds"

    def mix() -> str:
        sent, end = 0, time.monotonic() + flags.seconds / PARTS
        while time.monotonic() < end:
            sent += soaking.send_mixture(server, 400, next(seeds)).total()
        return f"{sent:,} requests"

    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.deploy("heavy", soaking.heavy(MODEL_MEBIBYTES), target="cpu")
        soaking.deploy_for_mixture(server)
        flat = [
            stays_flat(server, f"Load and unload of {MODEL_MEBIBYTES} MiB", cycle),
            stays_flat(server, "Mixed requests", mix),
        ]
        errors = [entry for entry in server.logs() if entry["level"] == "error"]
    print(f"Flat: {all(flat)}. Errors in the log: {len(errors)}.")
    return 0 if all(flat) and not errors else 1


if __name__ == "__main__":
    sys.exit(main())
