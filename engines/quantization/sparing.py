"""Chooses the tensors that stay out of INT8, and with them the layers that need those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.quantization.agreement import Judge
from engines.quantization.calibration import Calibration
from engines.quantization.running import Bench
from engines.quantization.sensitivity import listening
from engines.quantization.writing import with_quantization
from engines.records.accuracy import Accuracy
from engines.records.progress import Progress
from engines.rules import Facts

# Without min_agreement, layers are spared until this holds. A few rows cannot show more of labels.
_AIMS, _OTHER_AIM = {"cosine": 0.99}, 0.9
# Whatever the agreement, a layer is spared if the error is more than a twentieth of the results'
# spread, and its share of that error is large, and many times its share of the work and
# of the weights. On few rows, reading its weights is what a layer's time goes to.
_AUDIBLE, _LEAST_SHARE, _DISPROPORTION = 0.05**2, 0.04, 4
_MOST_SPARED = 0.08  # Of the work, for that reason.
_LEFT_EACH_ROUND = 0.7  # Of the error.
_WORK_FOR_COSTS, _MOST_ROWS = 1e12, 32  # In multiply-adds.


@dataclass(frozen=True)
class Suspect:
    """Tensors with one range. `error`, `work` and `weights` are shares of the model's."""

    tensors: list[str]
    error: float
    work: float
    weights: float


@dataclass(frozen=True)
class Spared:
    suspects: list[Suspect]
    unseen: Accuracy | None  # Of what is left in INT8.

    @property
    def tensors(self) -> set[str]:
        return {tensor for suspect in self.suspects for tensor in suspect.tensors}


@dataclass(frozen=True)
class Search:
    """`work` has each layer's share of `total_work`, which is in multiply-adds for one row."""

    model: ir.Model
    facts: Facts
    calibration: Calibration
    groups: Sequence[list[str]]
    work: Mapping[str, float]
    total_work: float
    bench: Bench
    judge: Judge

    def run(self, floor: float | None, *, is_thrifty: bool) -> Spared:
        """`is_thrifty` spares only what agreement demands: a DLA is very slow in FP16."""
        ranked = None if is_thrifty else self._rank(only_if_audible=True)
        spared = list(_disproportionate(ranked or []))
        while True:
            unseen, holds = self._try(Spared(spared, None).tensors, floor)
            if holds:
                return Spared(spared, unseen)
            ranked = ranked or self._rank(only_if_audible=False)
            if not (more := _next_round([each for each in ranked if each not in spared])):
                return Spared(spared, unseen)
            spared += more

    def _try(self, tensors: set[str], floor: float | None) -> tuple[Accuracy | None, bool]:
        model = with_quantization(self.model, self.calibration.without(tensors))
        with self.bench.open(model) as run:
            unseen = self.judge.on_unseen(run)
            if floor is not None:
                return unseen, meets(unseen, floor) and meets(self.judge.on_all(run), floor)
            # One near tie among a few rows is no reason to give up speed.
            return unseen, meets(unseen, None) or meets(self.judge.on_all(run), None)

    def _rank(self, *, only_if_audible: bool) -> list[Suspect]:
        """Those with the most error for their work first."""
        groups = [group for group in self.groups if group[0] in self.calibration.quantizers]
        rows = max(2, min(_MOST_ROWS, int(_WORK_FOR_COSTS / (self.total_work * len(groups) + 1))))
        with listening(self.model, self.facts, self.calibration, self.bench, rows) as noise:
            if only_if_audible and noise.of(self.calibration.quantizers) <= _AUDIBLE:
                return []
            errors = []
            for done, group in enumerate(groups):
                progress = Progress(phase="Finding sensitive layers", done=done, total=len(groups))
                self.bench.on_progress(progress)
                errors.append(noise.of(group))
        total = sum(errors) or 1
        suspects = [
            self._suspect(group, error / total) for group, error in zip(groups, errors, strict=True)
        ]
        # A layer that does next to no work is not therefore worth a change of precision.
        return sorted(suspects, key=lambda each: -each.error / (each.work + 0.002))

    def _suspect(self, group: list[str], error: float) -> Suspect:
        layers = self.calibration.layers
        sizes = {name: each.layer.weights.size for name, each in layers.items()}
        needing = [name for name, each in layers.items() if each.needs & {*group}]
        weights = sum(sizes[name] for name in needing) / sum(sizes.values())
        return Suspect(group, error, sum(self.work[name] for name in needing), weights)


def meets(accuracy: Accuracy | None, floor: float | None) -> bool:
    return accuracy is None or all(
        output.agreement >= (_AIMS.get(output.measure, _OTHER_AIM) if floor is None else floor)
        for output in accuracy.outputs.values()
    )


def _disproportionate(ranked: Sequence[Suspect]) -> Iterator[Suspect]:
    left = _MOST_SPARED
    for each in ranked:
        cost = max(each.work, each.weights)
        if each.error >= max(_LEAST_SHARE, _DISPROPORTION * cost) and each.work <= left:
            left -= each.work
            yield each


def _next_round(ranked: Sequence[Suspect]) -> list[Suspect]:
    left = whole = sum(each.error for each in ranked)
    for count, each in enumerate(ranked, 1):
        if (left := left - each.error) < _LEFT_EACH_ROUND * whole:
            return list(ranked[:count])
    return list(ranked)
