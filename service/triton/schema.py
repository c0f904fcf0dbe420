"""The fields of a Triton model configuration that mean something here, from text or from JSON."""

import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_snake

from engines.records.adapters import Companion
from engines.records.report import Record
from engines.text import lines_of, quote
from service.errors import BadRequest

MOST_CONFIG_BYTES = 1 << 20
PROFILE_PARAMETERS = {corner: f"trt_profile_{corner}_shapes" for corner in ("min", "opt", "max")}

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Dims = Annotated[list[Annotated[int, Field(ge=-1, lt=2**31)]], Field(max_length=64)]
_UPPER = BeforeValidator(lambda word: word.upper() if isinstance(word, str) else word)
_LOWER = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class _Message(Record):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _from_either_format(cls, given: Any) -> Any:
        """Text has a list for every field, maps too. JSON may have camelCase names, and nulls."""
        if not isinstance(given, dict):
            return given
        fields = {to_snake(name): value for name, value in given.items() if value is not None}
        for name in fields.keys() & cls.model_fields.keys():
            kind, value = get_origin(cls.model_fields[name].annotation), fields[name]
            if kind is dict and isinstance(value, list):
                fields[name] = dict(entries := list(map(_map_entry, value)))
                keys = [key for key, entry in entries if entry != fields[name][key]]
                if keys and name.endswith("_map"):  # Protobuf would keep the last, and say nothing.
                    raise ValueError(f"{name} has the key {quote(keys[0])} twice")
            elif kind is not list and isinstance(value, list):
                fields[name] = _only(name, value)
        return fields

    def ignored(self) -> Iterator[str]:
        """The path of each field that was given, and has no effect."""
        yield from self.model_extra or ()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for inner in value if isinstance(value, list) else [value]:
                if isinstance(inner, _Message):
                    yield from (f"{name}.{path}" for path in inner.ignored())

    def honoured(self) -> dict[str, Any]:
        """The other fields that were given, as Triton would write them in JSON."""
        given = [name for name in type(self).model_fields if name in self.model_fields_set]
        return {name: _plain(getattr(self, name)) for name in given}


def _only(name: str, values: Any) -> Any:
    if not isinstance(values, list):
        return values
    if len(values) != 1:
        raise ValueError(f"expected one value for {name}, but got {len(values)}")
    return values[0]


def _map_entry(entry: Any) -> tuple[str, Any]:
    if not isinstance(entry, dict) or entry.keys() != {"key", "value"}:
        raise ValueError("expected entries that each have a key and a value")
    return str(_only("key", entry["key"])), _only("value", entry["value"])


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return value.honoured() if isinstance(value, _Message) else value


class Reshape(_Message):
    shape: _Dims = []


class Tensor(_Message):
    name: str
    data_type: Annotated[str, _UPPER] = "TYPE_INVALID"
    dims: _Dims = []
    reshape: Reshape | None = None
    format: str = ""  # Only clients read it.
    label_filename: str = ""
    optional: bool = False  # Only an ensemble heeds it. A model's file says which inputs are.


class Latest(_Message):
    num_versions: _Count = 1


class Specific(_Message):
    versions: list[int] = []


class VersionPolicy(_Message):
    latest: Latest = Latest()
    all: _Message | None = None
    specific: Specific | None = None

    def choose(self, numbers: list[int]) -> list[int]:
        """Those to serve, of numbers in rising order."""
        if self.specific:
            return [number for number in numbers if number in self.specific.versions]
        return numbers if self.all else numbers[-max(self.latest.num_versions, 1) :]


class QueuePolicy(_Message):
    max_queue_size: Annotated[int, Field(ge=0, lt=2**32)] = 0
    default_timeout_microseconds: Annotated[int, Field(ge=0, lt=2**64)] = 0
    timeout_action: Annotated[Literal["REJECT", "DELAY"], _UPPER] = "REJECT"


class DynamicBatching(_Message):
    preferred_batch_size: list[_Count] = []
    default_queue_policy: QueuePolicy = QueuePolicy()


class SecondaryDevice(_Message):
    kind: Annotated[Literal["KIND_NVDLA"], _UPPER] = "KIND_NVDLA"
    device_id: _Count = 0


class InstanceGroup(_Message):
    kind: Annotated[Literal["KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL"], _UPPER] = (
        "KIND_AUTO"
    )
    secondary_devices: list[SecondaryDevice] = []


class Accelerator(_Message):
    name: Annotated[str, _LOWER] = ""
    parameters: dict[Annotated[str, _LOWER], str] = {}

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        if self.name == "tensorrt":
            honoured = "precision_mode", *PROFILE_PARAMETERS.values()
            yield from (f"parameters.{key}" for key in self.parameters if key not in honoured)
        else:
            yield self.name


class Accelerators(_Message):
    gpu_execution_accelerator: list[Accelerator] = []


class Optimization(_Message):
    execution_accelerators: Accelerators = Accelerators()


class Parameter(_Message):
    string_value: str = ""


class EnsembleStep(_Message):
    model_config = ConfigDict(protected_namespaces=())

    model_name: str
    model_version: Annotated[int, Field(ge=-1, lt=2**63)] = -1
    input_map: dict[str, str] = {}
    output_map: dict[str, str] = {}


class EnsembleScheduling(_Message):
    step: list[EnsembleStep] = []


class TritonConfig(_Message):
    name: str = ""
    platform: Annotated[str, _LOWER] = ""
    backend: Annotated[str, _LOWER] = ""
    max_batch_size: _Count = 0
    input: list[Tensor] = []
    output: list[Tensor] = []
    version_policy: VersionPolicy = VersionPolicy()
    default_model_filename: str = ""
    dynamic_batching: DynamicBatching = DynamicBatching()
    instance_group: list[InstanceGroup] = []
    optimization: Optimization = Optimization()
    parameters: dict[str, Parameter] = {}
    sequence_batching: _Message | None = None
    ensemble_scheduling: EnsembleScheduling | None = None

    @property
    def is_ensemble(self) -> bool:
        return bool(self.ensemble_scheduling) or self.platform == "ensemble"

    @property
    def own_options(self) -> dict[str, str]:
        """tensorgate's options, which Triton passes over."""
        return {key: text for key, text in self._own.items() if key not in get_args(Companion)}

    @property
    def companions(self) -> dict[Companion, str]:
        """The files in the model's folder that give it an adapter or labels."""
        return {name: self._own[name] for name in get_args(Companion) if name in self._own}

    @property
    def _own(self) -> dict[str, str]:
        return {
            key.lower().removeprefix("tensorgate."): parameter.string_value
            for key, parameter in self.parameters.items()
            if key.lower().startswith("tensorgate.")
        }

    @property
    def tensorrt_parameters(self) -> dict[str, str]:
        """Those of the TensorRT accelerator, which a model on the CPU does not use."""
        if {group.kind for group in self.instance_group} == {"KIND_CPU"}:
            return {}
        accelerators = self.optimization.execution_accelerators.gpu_execution_accelerator
        return next((each.parameters for each in accelerators if each.name == "tensorrt"), {})

    def ignored(self) -> Iterator[str]:
        yield from super().ignored()
        others = [key for key in self.parameters if not key.lower().startswith("tensorgate.")]
        yield from (f"parameters.{key}" for key in others)


def lines_in(content: bytes) -> list[str]:
    """The lines of a text file, whatever its byte-order mark and its line ends."""
    return lines_of(content.decode(json.detect_encoding(content), errors="replace"))


def from_text(content: bytes) -> TritonConfig:
    return _read(content, _parse_text, "config.pbtxt")


def from_json(content: bytes) -> TritonConfig:
    return _read(content, _parse_json, "The config, which must be JSON,")


def _parse_text(content: bytes) -> Any:
    from service.triton.text import parse_text  # Only a repository needs protobuf.

    return parse_text(lines_in(content))


def _parse_json(content: bytes) -> Any:
    document = json.loads(content)
    json.dumps(document, ensure_ascii=False).encode()  # Half a surrogate pair could not be stored.
    return document


def _read(content: bytes, parse: Callable[[bytes], Any], what: str) -> TritonConfig:
    if len(content) > MOST_CONFIG_BYTES:
        raise BadRequest(f"{what} is larger than the limit of {MOST_CONFIG_BYTES:,} bytes.")
    try:
        return TritonConfig.model_validate(parse(content))
    except ValidationError as error:
        raise BadRequest(f"{what} is not valid: {_explain(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{what} cannot be read: {error}.") from None


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    path = ".".join(map(str, fault["loc"]))
    where = f"in {quote(path)}, " if path else ""
    if fault["type"] == "value_error":
        return f"{where}{fault['ctx']['error']}"
    if fault["type"] == "missing":
        return f"{quote(path)} is missing"
    if fault["type"] == "model_type":
        return f"{where}expected fields in braces, but got {quote(fault['input'])}"
    expected = fault["msg"].replace("Input should be", "expected")
    return f"{where}{expected}, but got {quote(fault['input'])}"
