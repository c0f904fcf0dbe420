"""Tests the CUDA backend on a GPU, and measures its errors and its speed. See docs/cuda.md."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_report import bare, tables
from benchmarks.gpu_report.served import serve
from benchmarks.gpu_report.subjects import PRECISIONS, Subject, default_models
from benchmarks.race.tables import print_table
from engines.backends.host import Host
from engines.errors import EngineError
from engines.resources import usable_cores
from tests.servers import Server

ROOT = Path(__file__).parents[2]


def main():
    arguments = parse_arguments()
    host = Host.find("cuda", arguments.gpu)
    if not (offer := host.offers["cuda"]).gpu:
        sys.exit(offer.advice)
    failures, rows = [], {name: [] for name in tables.HEADINGS}
    print(f"{offer.title}, {usable_cores()} cores, {arguments.clients} clients", flush=True)
    if not arguments.no_tests and not tests_pass():
        failures.append("A test on the GPU failed.")
    try:
        with tempfile.TemporaryDirectory() as name:
            for path in arguments.models or default_models(Path(name)):
                for precision in arguments.precisions:
                    subject = Subject.of(path, precision, host.target("auto"))
                    served, alone = measure(subject, offer.gpu, arguments)
                    for table, added in tables.rows_of(subject, served, alone).items():
                        rows[table] += [[subject.title, *map(str, row)] for row in added]
                    if not served.verification.passed:
                        failures.append(f"{subject.title}: {served.verification.reason}")
    finally:  # What was measured before a failure is worth having.
        for table, heading in tables.HEADINGS.items():
            if rows[table]:
                print(f"\n### {table}")
                print_table(["Model", *heading.split("|")], rows[table])
    if failures:
        sys.exit("\n".join(failures))


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=Path, help="FP32 files; by default MiniLM and ResNet-50")
    add("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    add("--clients", type=int, default=32)
    add("--rows", type=int, nargs="+", default=[1, 8], help="in a request")
    add("--batches", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64, 128], help="for bare")
    add("--seconds", type=float, default=4, help="for each figure")
    add("--gpu", type=int, help="its index")
    add("--serve", type=shlex.split, default=[], help='more flags, as in --serve="--workers 2"')
    add("--no-tests", action="store_true", help="leave out the tests marked gpu")
    arguments = parser.parse_args()
    if missing := [str(path) for path in arguments.models if not path.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    return arguments


def tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu"]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def measure(subject, gpu, arguments):
    """The server has left the GPU before ONNX Runtime is measured alone."""
    print(f"Measuring {subject.title}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as name:
        flags = "--backend=cuda", f"--gpu={gpu.index}", *arguments.serve
        with Server(Path(name), *flags) as server:
            served = serve(server, subject, arguments)
        return served, bare.measure(subject, gpu, Path(name), arguments.batches, arguments.seconds)


if __name__ == "__main__":
    try:
        main()
    except EngineError as error:
        sys.exit(str(error))
