"""How long after its acknowledgement an upload is listed by every replica of a bucket.

It needs SeaweedFS, as the tests do. Usage: python -m benchmarks.replicas [--uploads 20]
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.buckets import Seaweed
from tests.cases.small import scaler
from tests.servers import Server, eventually

REPLICAS = 3


def seconds_until_listed(replicas: list[Server], number: int) -> float:
    replicas[number % REPLICAS].put("m", scaler(number), wait=False).raise_for_status()
    acknowledged = time.monotonic()
    eventually(lambda: all("state" in replica.record("m", number) for replica in replicas))
    return time.monotonic() - acknowledged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uploads", type=int, default=20)
    uploads, seeded = parser.parse_args().uploads, random.Random(0)
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        bucket = stack.enter_context(Seaweed(Path(temporary) / "seaweed")).bucket()
        replicas, delays = [], []
        for index in range(REPLICAS):
            (folder := Path(temporary) / str(index)).mkdir()
            flags = *bucket.flags(folder), "--backend", "onnxruntime"
            replicas.append(stack.enter_context(Server(folder, *flags, env=bucket.env)))
        for number in range(1, uploads + 1):
            time.sleep(seeded.uniform(0, 2))  # Or each would come at the same point between syncs.
            delays.append(seconds_until_listed(replicas, number))
    print(f"{uploads} uploads: median {statistics.median(delays):.2f} s, most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
