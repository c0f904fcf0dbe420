"""How often the verdict for tensorrt-rtx is the real builder's.

python -m benchmarks.support_agreement [--seed N] [--sample N] [--models FOLDER] [--list]
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support_builder import Outcome, build
from benchmarks.support_variants import FAMILIES, cases
from engines import pipeline
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.errors import EngineError
from engines.graph.saving import save
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Report
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from engines.rewrites.repairs import adapt_for_onnxruntime
from tests.cases.node_tests import node_tests, sample

# The tables were written with the variants of these seeds in view. Any other is held out.
STUDIED_SEEDS = range(3)
HELD_OUT_SEED = 100


@dataclass(frozen=True)
class Comparison:
    name: str
    report: Report
    outcome: Outcome

    @property
    def agrees(self):
        # Such a blocker says that the graph builds, and gives other results.
        builds = all(blocker.code == "ignored-attribute" for blocker in self.report.blockers)
        return (builds and self.report.verdict != "invalid") == self.outcome.built

    def __str__(self):
        said = self.report.blockers[0].message if self.report.blockers else "supported"
        return f"{self.name}\n  check: {said}\n  builder: {self.outcome.log[:200] or 'built'}"


def check(model, target="tensorrt-rtx", **options):
    """Run the whole pipeline on a model's path or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = model if isinstance(model, Path) else Path(folder, "model.onnx")
        if path is not model:
            path.write_bytes(model)
        submission = Submission(files=ModelFiles(path), options=Options.parse(options))
        return pipeline.check(submission, TARGETS[target])


def compare(case):
    profiles = [case.profile] if case.profile else None
    report = check(case.serialized, repair=False, profiles=profiles).report
    return Comparison(case.name, report, build(case.serialized, case.profile))


def build_checked(checked):
    """Build the graph that the pipeline hands to the target, with the report's profile."""
    with tempfile.TemporaryDirectory() as folder:
        path = save(checked.graphs.final.model, Path(folder))
        return build(path.read_bytes(), _profile(checked.report), path)


def _profile(report):
    return {
        name: ranges.model_dump() for profile in report.profiles for name, ranges in profile.items()
    }


def print_agreement(tests, seed, listed):
    print(f"With repair=false; variants of seed {seed}")
    print(f"{'':18}{'cases':>6}{'built':>7}{'wrong yes':>11}{'wrong no':>10}{'agreement':>11}")
    for family in ("plain", *FAMILIES):
        made = cases(family, tests, seed)
        results = [compare(case) for case in made]
        _print_row(family, results)
        if family != "plain":
            studied = {c.serialized for s in STUDIED_SEEDS for c in cases(family, tests, s)}
            pairs = zip(made, results, strict=True)
            _print_row("  never studied", [r for c, r in pairs if c.serialized not in studied])
        if listed:
            print(*(result for result in results if not result.agrees), sep="\n")


def _print_row(label, results):
    timely = [result for result in results if result.outcome.stage != "timeout"]
    wrong = Counter(result.outcome.built for result in timely if not result.agrees)
    built = sum(result.outcome.built for result in timely)
    share = 1 - wrong.total() / max(len(timely), 1)
    late = f"  and {len(results) - len(timely)} out of time" if len(timely) < len(results) else ""
    print(f"{label:18}{len(timely):6}{built:7}{wrong[False]:11}{wrong[True]:10}{share:11.2%}{late}")


def print_rescues(tests, listed):
    refused = [test for test in tests if not build(test.serialized).built]
    claimed, confirmed, repairs = 0, 0, Counter()
    for test in refused:
        checked = check(test.serialized)
        if checked.report.verdict == "supported" and checked.report.rewrites:
            claimed += 1
            outcome = build_checked(checked)
            if outcome.built:
                confirmed += 1
                repairs.update({rewrite.code for rewrite in checked.report.rewrites})
            elif listed:
                print(Comparison(test.name, checked.report, outcome))
    print(f"\nOf {len(refused)} refused tests, the repairs make {claimed} supported,")
    print(f"and {confirmed} of those build: {dict(repairs.most_common())}")


def print_cpu_agreement(tests):
    agreed = 0
    for test in tests:
        checked = check(test.serialized, "cpu")
        agreed += (checked.report.verdict == "supported") == _loads(checked)
    print(f"\nThe cpu verdict says whether ONNX Runtime loads {agreed} of {len(tests)} tests")


def _loads(checked):
    if checked.graphs is None:
        return False
    with tempfile.TemporaryDirectory() as folder:
        adapted, _ = adapt_for_onnxruntime(checked.graphs.final.model)
        try:
            OnnxRuntimeEngine(save(adapted, Path(folder))).close()
        except EngineError:
            return False
    return True


def print_models(folder):
    print("\nReal models, with repair=false and the default profile")
    for path in sorted(folder.glob("*.onnx")):
        report = check(path, repair=False).report
        outcome = build(path.read_bytes(), _profile(report), path)
        blockers = dict(Counter(finding.op for finding in report.blockers))
        print(f"{path.stem:20}{report.verdict:13}builder: {outcome.stage:9}{blockers or ''}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=HELD_OUT_SEED)
    parser.add_argument("--sample", type=int, help="take only this many node tests")
    parser.add_argument("--models", type=Path, help="a folder made by benchmarks.real_models")
    parser.add_argument("--list", action="store_true", help="print each disagreement")
    arguments = parser.parse_args()
    tests = sample(arguments.sample, arguments.seed) if arguments.sample else node_tests()
    print_agreement(tests, arguments.seed, arguments.list)
    print_rescues(tests, arguments.list)
    print_cpu_agreement(tests)
    if arguments.models:
        print_models(arguments.models)


if __name__ == "__main__":
    main()
