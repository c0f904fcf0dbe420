"""Takes a small graph straight to a backend, with no check or repair in between."""

from engines.backends.build_request import BuildRequest
from engines.backends.tensorrt.machine import probe
from engines.datatypes import datatype_name
from engines.describing import describe_tensors
from engines.graph import intake, saving
from engines.records.report import InputRange, Port, Range
from engines.rules import infer
from tests.cases.graphs import proto


def sizes(low, usual, high, values=None):
    values = values and Range(min=values[0], opt=values[1], max=values[2])
    return InputRange(min=low, opt=usual, max=high, values=values)


class Model:
    def __init__(self, folder, source, profiles, weights):
        source = proto(source, **weights) if isinstance(source, str) else source
        model = intake.from_proto(source).model
        self.path, self.profiles = saving.save(model, folder), list(profiles)
        self.operators = {node.name: node.op_type for node in model.graph.all_nodes()}
        self.expected = describe_tensors(model, infer(model))
        self.inputs, self.outputs = (
            [Port(name=v.name, datatype=datatype_name(v.dtype.name), shape=None) for v in values]
            for values in (model.graph.inputs, model.graph.outputs)
        )

    def build(self, *, machine=None, on_progress=lambda *step: None, timing_cache=None, **request):
        from engines.backends.tensorrt.builder import build_plan

        request.setdefault("expected", self.expected)
        request = BuildRequest(profiles=self.profiles, operators=self.operators, **request)
        return build_plan(self.path, request, machine or probe(), on_progress, timing_cache)

    def load(self, plan=None, machine=None, **options):
        from engines.backends.tensorrt.engine import TensorRTEngine

        machine = machine or probe()
        plan = self.build(machine=machine).plan if plan is None else plan
        options.setdefault("profiles", self.profiles)
        return TensorRTEngine(plan, self.inputs, self.outputs, machine, **options)
