"""Checks an ensemble against the models of its steps, before any request meets it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from engines.records.report import Port, ReportedDim
from engines.records.signature import Default, Signature
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.model_config import Ensemble, ModelConfig, Step, fits
from service.serving.conditions import Conditions
from service.serving.formulas import UNDEFINED, read_formula

_ANY = -1
# On a tensor's way: a batch axis of one row comes or goes, or a column of strings becomes a list.
Change = Literal["add batch", "drop batch", "flatten"]


class Member(NamedTuple):
    """The model of a step, as its clients see it."""

    signature: Signature
    config: ModelConfig


@dataclass(frozen=True)
class Wiring:
    signature: Signature  # The ensemble's own.
    input_changes: list[dict[str, Change]]  # By step.
    output_changes: dict[str, Change]


class _Tensor(NamedTuple):
    """What is known of one of the ensemble's tensors."""

    origin: str
    datatype: str | None
    shape: list[int] | None
    is_batched: bool = False  # By a max_batch_size in the configuration of what gives it.
    labels: list[str] | None = None


def title_of(index: int, step: Step) -> str:
    return f"step {index + 1} ({quote(step.model)})"


def order_of(ensemble: Ensemble) -> list[int]:
    """The steps, each after those that it reads. Raises BadRequest for names that do not meet."""
    givers: dict[str, int | None] = {port.name: None for port in ensemble.inputs}
    for index, step in enumerate(ensemble.steps):
        for name in step.outputs.values():
            if name in givers:
                earlier = givers[name]
                other = (
                    "an input" if earlier is None else title_of(earlier, ensemble.steps[earlier])
                )
                raise BadRequest(
                    f"The tensor {quote(name)} comes from both {other} and {title_of(index, step)}."
                )
            givers[name] = index
    readers = [(title_of(i, step), step.inputs.values()) for i, step in enumerate(ensemble.steps)]
    for reader, names in (*readers, ("the ensemble", [port.name for port in ensemble.outputs])):
        if lacking := [name for name in names if name not in givers]:
            raise BadRequest(
                f"Nothing gives the tensor {quote(lacking[0])}, which {reader} needs; the tensors "
                f"are {quote_all(givers)}."
            )
    earlier_steps = {
        index: [giver for name in step.inputs.values() if (giver := givers[name]) is not None]
        for index, step in enumerate(ensemble.steps)
    }
    try:
        return list(TopologicalSorter(earlier_steps).static_order())
    except CycleError as error:
        circle = " feeds ".join(title_of(index, ensemble.steps[index]) for index in error.args[1])
        raise BadRequest(f"The steps form a cycle: {circle}.") from None


def wire(config: ModelConfig, members: Sequence[Member]) -> Wiring:
    """Follow the types and sizes through each step's rules. Raises BadRequest."""
    ensemble, is_batched = config.ensemble, bool(config.max_batch_size)
    assert ensemble
    tensors = {
        port.name: _Tensor("the ensemble takes it", port.datatype, _sizes(port.shape), is_batched)
        for port in ensemble.inputs
    }
    changes: list[dict[str, Change]] = [{} for _ in members]
    for index in order_of(ensemble):
        step = _StepCheck(index, ensemble.steps[index], members[index])
        changes[index] = step.take(tensors)
        tensors |= step.give()
    output_changes = {}
    for port in ensemble.outputs:
        tensor, change = _meet(tensors[port.name], _sizes(port.shape), config.max_batch_size)
        if change:
            output_changes[port.name] = change
        _check_fit(port.name, tensor, "the ensemble gives it", port.datatype, port.shape)
    signature = Signature(
        inputs=ensemble.inputs,
        outputs=[p.model_copy(update={"labels": tensors[p.name].labels}) for p in ensemble.outputs],
        binary_inputs=_binary_inputs(ensemble, members),
        defaults={
            p.name: _default(p.name, ensemble, members) for p in ensemble.inputs if p.optional
        },
    )
    return Wiring(signature, changes, output_changes)


class _StepCheck:
    def __init__(self, index: int, step: Step, member: Member) -> None:
        self._title, self._step, (self._signature, self._config) = (
            title_of(index, step),
            step,
            member,
        )
        self._sizes: dict[str, int] = {}  # Of the model's symbols, where the wiring fixes them.
        self._axes: dict[str, tuple[str, int]] = {}

    def take(self, tensors: Mapping[str, _Tensor]) -> dict[str, Change]:
        ports, changes = {port.name: port for port in self._signature.inputs}, {}
        self._check_names("input", self._step.inputs, ports)
        if left := [
            n for n, port in ports.items() if not (port.optional or n in self._step.inputs)
        ]:
            raise BadRequest(f"The input_map of {self._title} lacks {quote_all(left)}.")
        for name, source in self._step.inputs.items():
            port, listed, tensor = ports[name], self._config.inputs.get(name), tensors[source]
            shape = listed.shape if listed and port.shape is not None else _sizes(port.shape)
            tensor, change = _meet(tensor, shape, self._config.max_batch_size)
            if change:
                changes[name] = change
            _check_fit(source, tensor, f"{self._title} takes {quote(name)}", port.datatype, shape)
            if tensor.shape is not None and not (listed and listed.reshape is not None):
                self._learn(port, tensor.shape)
        try:
            Conditions(self._signature.needs.conditions, self._axes).check(self._sizes)
        except BadRequest as error:
            raise BadRequest(
                f"The model of {self._title} cannot run these sizes. {error}"
            ) from None
        return changes

    def give(self) -> dict[str, _Tensor]:
        listed = self._config.outputs
        ports = {p.name: p for p in self._signature.outputs if p.name in listed or not listed}
        self._check_names("output", self._step.outputs, ports)
        tensors = {}
        for name, target in self._step.outputs.items():
            port = ports[name]
            shape = None if port.shape is None else list(map(self._evaluate, port.shape))
            if name in listed and listed[name].reshape is not None:
                shape = listed[name].shape
            labels = self._config.labels.get(name) or port.labels
            is_batched = bool(self._config.max_batch_size)
            origin = f"{self._title} gives it"
            tensors[target] = _Tensor(origin, port.datatype, shape, is_batched, labels)
        return tensors

    def _check_names(self, side: str, mapped: Mapping[str, str], ports: Mapping[str, Port]) -> None:
        if unknown := [name for name in mapped if name not in ports]:
            raise BadRequest(
                f"The {side}_map of {self._title} names {quote(unknown[0])}, but the model's "
                f"{side}s are {quote_all(ports)}."
            )

    def _learn(self, port: Port, shape: list[int]) -> None:
        for axis, (dim, size) in enumerate(zip(port.shape or (), shape, strict=False)):
            if size == _ANY or not isinstance(dim, str):
                continue
            other, other_axis = self._axes.setdefault(dim, (port.name, axis))
            if size != (known := self._sizes.setdefault(dim, size)):
                raise BadRequest(
                    f"In {self._title}, axis {other_axis} of {quote(other)} must equal axis {axis} "
                    f"of {quote(port.name)}, but they get {known} and {size}."
                )

    def _evaluate(self, dim: ReportedDim) -> int:
        with suppress(*UNDEFINED, ValueError, SyntaxError):  # The dim is unknown.
            return read_formula(str(dim))(self._sizes)
        return _ANY


def _meet(
    tensor: _Tensor, wanted: list[int] | None, most_rows: int | None
) -> tuple[_Tensor, Change | None]:
    """Like Triton, let a configuration that batches meet one that does not.

    Triton also has no way to batch strings but as a column, where an adapter takes a list.
    """
    if (shape := tensor.shape) is None or wanted is None:
        return tensor, None
    if tensor.datatype == "BYTES" and shape[1:] == [1] and wanted == [_ANY]:
        return tensor._replace(shape=shape[:1]), "flatten"
    if most_rows and not tensor.is_batched and len(shape) + 1 == len(wanted):
        return tensor._replace(shape=[1, *shape]), "add batch"
    if most_rows == 0 and tensor.is_batched and len(shape) - 1 == len(wanted):
        return tensor._replace(shape=shape[1:]), "drop batch"
    return tensor, None


def _default(name: str, ensemble: Ensemble, members: Sequence[Member]) -> Default:
    """An optional input has the default of the models that read it."""
    defaults = [
        member.signature.defaults.get(own)
        for step, member in zip(ensemble.steps, members, strict=True)
        for own, source in step.inputs.items()
        if source == name
    ]
    if not (defaults and (first := defaults[0]) and all(each == first for each in defaults)):
        raise BadRequest(
            f"The ensemble's input {quote(name)} is optional, so the models that read it must have "
            f"one default for it."
        )
    return first


def _check_fit(
    name: str, tensor: _Tensor, use: str, datatype: str | None, dims: Sequence[ReportedDim] | None
) -> None:
    shape = _sizes(dims)
    is_open = tensor.shape is None or shape is None
    if tensor.datatype != datatype or not (is_open or fits(tensor.shape or (), shape or ())):
        has, needs = (
            f"{kind} {format_shape(sizes)}" if sizes is not None else kind
            for kind, sizes in ((tensor.datatype, tensor.shape), (datatype, shape))
        )
        raise BadRequest(
            f"The tensor {quote(name)} does not fit: {tensor.origin} as {has}, but {use} as "
            f"{needs}."
        )


def _sizes(dims: Sequence[ReportedDim] | None) -> list[int] | None:
    return None if dims is None else [dim if isinstance(dim, int) else _ANY for dim in dims]


def _binary_inputs(ensemble: Ensemble, members: Sequence[Member]) -> list[str]:
    """The inputs that are image files. No model gives such a tensor, and no other one takes it."""
    files: dict[str, None] = {}
    texts = {port.name for port in ensemble.outputs}
    for step, member in zip(ensemble.steps, members, strict=True):
        texts.update(step.outputs.values())
        for name, source in step.inputs.items():
            if name in member.signature.binary_inputs:
                files[source] = None
            else:
                texts.add(source)
    if both := [name for name in files if name in texts]:
        raise BadRequest(f"The tensor {quote(both[0])} is used both as image files and as text.")
    return list(files)
