"""Turns a configuration with `ensemble_scheduling` into a version. It has no model file."""

from engines.datatypes import NUMPY_TYPES
from engines.records.report import Port
from engines.text import quote
from service.errors import BadRequest
from service.model_config import Ensemble, ModelConfig, Step
from service.serving.wiring import order_of
from service.triton.schema import Tensor, TritonConfig

_MOST_STEPS = 256


def fit_ensemble(config: TritonConfig, labels: dict[str, list[str]]) -> ModelConfig:
    """Raises BadRequest for what is wrong whatever the steps' models are."""
    steps = config.ensemble_scheduling.step if config.ensemble_scheduling else []
    if not 0 < len(steps) <= _MOST_STEPS:
        raise BadRequest(
            f"An ensemble needs from 1 to {_MOST_STEPS} steps in ensemble_scheduling, but has "
            f"{len(steps)}."
        )
    ensemble = Ensemble(
        inputs=_ports("input", config.input, config.max_batch_size),
        outputs=_ports("output", config.output, config.max_batch_size),
        steps=[
            Step(
                model=step.model_name,
                version=step.model_version if step.model_version > 0 else None,
                inputs=step.input_map,
                outputs=step.output_map,
            )
            for step in steps
        ],
    )
    order_of(ensemble)
    return ModelConfig(
        ensemble=ensemble,
        max_batch_size=config.max_batch_size,
        labels=labels,
        given=config.honoured(),
    )


def _ports(side: str, tensors: list[Tensor], most_rows: int) -> list[Port]:
    if not tensors:
        raise BadRequest(f"An ensemble's configuration needs at least one {side}.")
    ports: dict[str, Port] = {}
    for tensor in tensors:
        lead = f"The ensemble's {side} {quote(tensor.name)}"
        datatype = tensor.data_type.removeprefix("TYPE_").replace("STRING", "BYTES")
        if tensor.name in ports:
            raise BadRequest(f"{lead} is listed twice.")
        if datatype not in NUMPY_TYPES:
            raise BadRequest(f"{lead} needs a data_type, but has {quote(tensor.data_type)}.")
        if tensor.reshape:
            raise BadRequest(f"{lead} has a reshape, which belongs in the model of a step.")
        dims = [None if size < 0 else size for size in tensor.dims]
        shape = ["batch", *dims] if most_rows else dims
        ports[tensor.name] = Port.model_validate(
            {
                "name": tensor.name,
                "datatype": datatype,
                "shape": shape,
                "optional": tensor.optional or None,
            }
        )
    return list(ports.values())
