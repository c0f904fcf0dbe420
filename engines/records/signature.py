"""What a server must know to take requests for a model, with no need of the graph."""

from engines.datatypes import NUMPY_TYPES
from engines.errors import ModelRefused
from engines.records.report import Port, Profile, Record
from engines.text import quote


class Default(Record):
    """The value of an optional input, flat."""

    shape: list[int]
    hex: str


class Signature(Record):
    inputs: list[Port]
    outputs: list[Port]
    defaults: dict[str, Default] = {}
    profiles: list[Profile] = []
    # The axes of each input that the user bounded. These bind every backend, not only TensorRT.
    bounded_axes: dict[str, list[int]] = {}
    # Whether the inputs' shapes alone decide how long a run takes.
    predictable: bool = True
    # Empty unless batching is on, proved and confirmed. Then requests can be joined or split along
    # axis 0 of these inputs and of every output, as long as they agree on the other inputs.
    batched_inputs: list[str] = []

    def check_servable(self) -> None:
        for port in self.inputs + self.outputs:
            if port.datatype not in NUMPY_TYPES:
                raise ModelRefused(
                    f"A request can carry tensors of {', '.join(NUMPY_TYPES)}, but "
                    f"{quote(port.name)} is {port.datatype or 'no tensor of a known type'}. Cast "
                    f"or unpack it inside the model."
                )
