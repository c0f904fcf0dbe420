"""Decides which stages get a plan on this host, what serves, and whether that is allowed."""

from dataclasses import replace
from functools import cached_property

from engines.backends import backend
from engines.backends.assigning import Assigned, assign
from engines.backends.host import Host
from engines.graph.editing import origin
from engines.pipeline import Graphs
from engines.records.options import Options
from engines.records.report import LEAST_GPU_SHARE, Report, Stage
from engines.records.targets import Target
from engines.staging import Part, guessed_sizes


class Lineup:
    """What becomes of a checked model.

    Attributes:
        is_whole: Whether the target takes the graph in one piece.
        for_target: The stages that are meant for a plan, by their place among all stages.
    """

    def __init__(
        self, report: Report, graphs: Graphs, options: Options, host: Host, target: Target
    ) -> None:
        self._report, self._graphs, self._options = report, graphs, options
        self._host, self._target = host, target
        parts = graphs.staged.parts
        self.is_whole = parts[0] is graphs.final
        self._may_cut = not report.blockers or options.allows_fallback
        is_usable = self._may_cut and bool(report.stages)
        self.for_target = {i: part for i, part in enumerate(parts) if is_usable and part.on_target}
        self.runs_plans = host.runs_plans and bool(self.for_target)

    @cached_property
    def serving(self) -> list[Assigned]:
        if self.runs_plans:
            return [assign(part, self._host) for part in self._graphs.staged.parts]
        return [self.all_on_one]

    @cached_property
    def all_on_one(self) -> Assigned:
        """The whole graph on a backend that needs no plan."""
        graphs, (first, *others) = self._graphs, self._graphs.staged.parts
        fused = graphs.fused if graphs.final.model is graphs.repaired.model else None
        if not self._target.is_tensorrt:
            return Assigned(fused or first, self._host.general_backends[-1], 0, None)
        reason = first.reason if self._host.runs_plans and not others else None
        assigned = assign((fused or graphs.final).off_target(reason), self._host)
        if backend(assigned.backend).traits.device == "gpu":
            return assigned
        # A CPU computes FP16 no faster than FP32, so it converts only where it is the target.
        part = graphs.quantized or graphs.fused or graphs.repaired
        return Assigned(part, assigned.backend, 0, assigned.reason)

    @property
    def rival(self) -> Assigned | None:
        """The graph before it was quantized, where a CPU stands in. That may be the faster one."""
        graphs, (first, *_) = self._graphs, self.serving
        if not self._target.is_tensorrt or first.part is not graphs.quantized:
            return None
        return replace(first, part=graphs.fused or graphs.repaired)

    @property
    def gpu_share(self) -> float | None:
        """Of the work, where that decides whether the model may be served."""
        decides = self._report.blockers and self._may_cut and self._options.fallback == "auto"
        if not (decides and self._host.has_gpu and self._target.is_tensorrt):
            return None
        return sum(each.gpu_share for each in self.serving)

    @property
    def may_serve(self) -> bool:
        options = self._options
        if options.fallback == "cpu" or not self._target.is_tensorrt:
            return True
        if options.placement == "dla-only" and not self.runs_plans:
            return False
        if (share := self.gpu_share) is not None:
            return round(share, 6) >= LEAST_GPU_SHARE
        return self._may_cut or not self._host.has_gpu

    @property
    def needs_spare(self) -> bool:
        """Whether a request that the contract lets through can lie beyond a plan's ranges."""
        signature = self._graphs.signature
        is_bound = [
            axis in signature.bounded_axes.get(port.name, ()) and self.is_whole
            for port in signature.inputs
            for axis, dim in enumerate(port.shape or ())
            if not isinstance(dim, int)
        ]
        if not self.is_whole and guessed_sizes(self._graphs.final.model, self._graphs.final.facts):
            is_bound.append(False)
        return self.runs_plans and self._options.placement != "dla-only" and not all(is_bound)

    @property
    def report(self) -> Report:
        """On a machine with a GPU, with the devices that serve in place of the predicted ones."""
        report = self._report
        if not (self._host.has_gpu and self._target.is_tensorrt and self._may_cut):
            return report
        if not report.stages:  # Some node runs nowhere.
            return report
        everything = [[node.name for node in report.graph]]
        members = [stage.nodes for stage in report.stages] if self.runs_plans else everything
        stages = [
            Stage(**dict(each.summary), nodes=nodes)
            for each, nodes in zip(self.serving, members, strict=True)
        ]
        places = dict(report.placement.nodes)
        for each in self.serving:
            for name in () if each.part.on_target else _names(each.part):
                if (place := places.get(name)) and (place.device == "cpu" or not self.runs_plans):
                    places[name] = place.model_copy(update={"device": each.summary.device})
        placement = report.placement.model_copy(update={"nodes": places})
        return report.model_copy(update={"stages": stages, "placement": placement})


def _names(part: Part) -> set[str]:
    return {
        name for node in part.model.graph.all_nodes() for name in (str(node.name), origin(node))
    }
