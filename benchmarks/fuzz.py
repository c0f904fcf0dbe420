"""The long form of the Schemathesis test: `python -m benchmarks.fuzz [EXAMPLES [SEED]]`."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.servers import Server
from tests.service.frontends.http.fuzzing import Fuzzer


def main(examples=100, seed=1):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), "--backend", "onnxruntime") as server,
    ):
        fuzzer = Fuzzer(server)
        for operation in fuzzer.operations():
            fuzzer.run(operation, examples, seed)
            print(operation.label, dict(fuzzer.statuses[operation.label]), flush=True)
        assert [entry for entry in server.logs() if entry["level"] == "error"] == []
    totals = sum(fuzzer.statuses.values(), Counter())
    print(f"{totals.total():,} requests:", dict(sorted(totals.items())))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
