"""Races tensorgate. Each server has core 0, and its load comes from core 1.

Needs Linux, wrk or for grpc h2load, taskset and an otherwise idle machine.
docs/benchmarks.md has the method.
"""

import argparse
import os
from pathlib import Path

from benchmarks.race import footprint, over_grpc, overload, real, small
from benchmarks.race.peers import LOAD_CORE


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.race", description=__doc__)
    parser.add_argument("race", choices=["small", "grpc", "real", "overload", "footprint"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, help="of each load: 2 for small and grpc, else 10")
    parser.add_argument("--only", nargs="+", default=[], choices=["tiny", "mlp", "image"])
    parser.add_argument("--plot", type=Path, help="for small; needs matplotlib")
    parser.add_argument("--models", type=Path, help="the folder of benchmarks.real_models")
    args = parser.parse_args()
    if args.race == "real" and not args.models:
        parser.error("real needs --models")

    os.sched_setaffinity(0, {LOAD_CORE})
    if args.race == "small":
        small.run(args.rounds, args.seconds or 2, args.only, args.plot)
    elif args.race == "grpc":
        over_grpc.run(args.rounds, args.seconds or 2, args.only)
    elif args.race == "real":
        real.run(args.models, args.rounds, args.seconds or 10)
    elif args.race == "overload":
        overload.run(args.models, args.rounds, args.seconds or 10)
    else:
        footprint.run(args.rounds)


main()
