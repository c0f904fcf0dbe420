"""How a server is set up.

Each field is one setting. Its flag, its variable and its row in docs/settings.md follow from its
name, or from its alias if it has one. A secret has `repr=False`, which leaves it without a flag.
"""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from engines import backends
from engines.backends.host import Host
from engines.records.files import GraphLimits
from engines.records.options import Shown, as_declared, one_of, value_type
from engines.resources import usable_memory
from engines.sandbox.parent import Limits
from engines.text import quote
from service.errors import CannotStart
from service.limits import (
    MIB,
    Count,
    MaxNesting,
    MaxNodes,
    MemoryLimits,
    RequestLimits,
    Seconds,
    Size,
    variable_of,
)

_Group = TypeVar("_Group", bound="_Variables")
_Key = Annotated[str, AfterValidator(str.strip)]
_Folder = Annotated[Path | None, Shown("DIR")]
_BACKENDS = ("auto", *backends.NAMES)


class _Environment(EnvSettingsSource):
    """Reads only names in capitals, and a list as words with spaces between them."""

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        name, (kind, repeats) = field.alias or field_name, value_type(field)
        value: Any = os.environ.get(variable_of(name)) or None
        if value and kind is bool:
            value = value.strip() or False
        return value.split() if value and repeats else value, name, False


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(enable_decoding=False, frozen=True, defer_build=True)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: Any, *_: Any, **__: Any
    ) -> tuple[Any, ...]:
        return init_settings, _Environment(settings_cls)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        return as_declared(cls.model_fields[str(info.field_name)], value)

    @classmethod
    def from_flags(cls: type[_Group], flags: Mapping[str, Any]) -> _Group:
        """Where a flag is missing or None, its variable counts, and then its default."""
        given: dict[str, Any] = {}
        for name, field in cls.model_fields.items():
            if isinstance(kind := value_type(field)[0], type) and issubclass(kind, _Variables):
                given[name] = kind.from_flags(flags)
            elif (value := flags.get(field.alias or name)) is not None:
                given[field.alias or name] = value
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name, cause = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            source = "--" + name.replace("_", "-") if name in given else variable_of(name)
            raise CannotStart(
                f"Invalid value {quote(fault['input'])} for {source}: {cause}."
            ) from None


class MachineSettings(_Variables):
    """The server's settings that `build` and `verify` also have."""

    backend: Annotated[str, Shown(choices=_BACKENDS), one_of(_BACKENDS)] = Field(
        "auto",
        description="auto takes the first that works. tensorrt and cuda insist on a GPU, and "
        "onnxruntime is the CPU. Only tensorrt builds plans.",
    )
    gpu: Annotated[int | None, Shown("INDEX")] = Field(
        None, ge=0, description="The GPU to use. By default the first usable one."
    )
    contexts: Count = Field(2, description="Runs of one model in flight on the GPU.")
    cuda_graphs: bool = Field(False, description="Replay repeated shapes as CUDA graphs.")
    build_timeout: Seconds = Field(
        3600, description="The limit for each of checking, building and verifying."
    )
    build_memory: Annotated[int | None, Shown("MIB")] = Field(
        None,
        ge=1,
        description="The memory for each such step. By default 3/4 of the machine's or the "
        "container's.",
    )

    @cached_property
    def limits(self) -> Limits:
        memory = self.build_memory * MIB if self.build_memory else usable_memory() * 3 // 4
        return Limits(seconds=self.build_timeout, memory_bytes=memory)

    def find_host(self) -> Host:
        """Look at the machine, and refuse it if it lacks a GPU that was asked for."""
        host = Host.find(self.backend, self.gpu)
        if self.backend != "auto" and not (offer := host.offers[self.backend]).title:
            raise CannotStart(f"--backend {self.backend} needs a usable GPU. {offer.advice}")
        if self.gpu is not None and not (host.has_gpu or host.machine.can_run):
            raise CannotStart(f"--gpu {self.gpu} needs a usable GPU. {host.advice}")
        return host.model_copy(update={"contexts": self.contexts, "cuda_graphs": self.cuda_graphs})


class _RequestSettings(RequestLimits, _Variables):  # type: ignore[misc]  # Their configs merge.
    """The limits of a request, read from their variables."""


class _MemorySettings(MemoryLimits, _Variables):  # type: ignore[misc]
    """The memory budget, read from its variables."""


class Settings(_Variables):
    admin_key: _Key = Field(
        "",
        repr=False,
        description="The key to manage models. It opens inference too. A server demands it once "
        "it is set, and the [client commands](cli.md) send it",
    )
    infer_key: _Key = Field(
        "",
        repr=False,
        description="The key for inference and the other `/v2` routes. Where it is a server's "
        "only key, it is the admin key too",
    )
    host: Annotated[str, Shown("HOST")] = Field(
        "127.0.0.1", description="The address to listen on."
    )
    port: Annotated[int, Shown("PORT")] = Field(
        8000, ge=0, le=65535, description="The port to listen on. 0 takes a free one."
    )
    grpc_port: Annotated[int | None, Shown("PORT")] = Field(
        None,
        ge=0,
        le=65535,
        description="Also serve gRPC, on this port. It needs the extra grpc. 0 takes a free one.",
    )
    store: Annotated[str, Shown("DIR|URL")] = Field(
        "tensorgate-store", description="A folder, or s3://BUCKET/PREFIX, for models and plans."
    )
    cache: _Folder = Field(None, description="The folder for local copies of a bucket's files.")
    model_repository: _Folder = Field(
        None, description="A Triton repository or a folder of .onnx files, to serve read-only."
    )
    model_name: Annotated[str | None, Shown("NAME")] = Field(
        None, description="The name for the repository's lone model."
    )
    workers: Count = Field(1, description="Serving processes. Each loads models for itself.")
    allow_anonymous: bool = Field(False, description="Need no admin key, even off loopback.")
    example: bool = Field(False, description="Add a small CNN, and print a request for it.")
    triton_metrics: bool = Field(False, description="Also export Triton's nv_* series.")
    collect_after: Annotated[float, Shown("SECONDS")] = Field(
        600, ge=1, description="The age from which files that no version needs are removed."
    )
    log_level: Literal["info", "debug", "warning", "error"] = Field(
        "info", description="debug adds each refused request."
    )
    max_upload_bytes: Size = Field(8192, alias="max_upload", description="The largest upload.")
    max_uploads: Count = Field(16, description="Uploads and checks at once, in each worker.")
    upload_timeout: Seconds = Field(3600, description="The time to send an upload.")
    max_nodes: MaxNodes
    max_nesting: MaxNesting
    max_builds: Count = Field(1, description="Models to build at once.")
    limits: _RequestSettings
    memory: _MemorySettings
    machine: MachineSettings

    @property
    def graph_limits(self) -> GraphLimits:
        return GraphLimits(self.max_nodes, self.max_nesting)

    @field_validator("port", "grpc_port", mode="before")
    @classmethod
    def _not_from_kubernetes(cls, port: object, info: ValidationInfo) -> object:
        """Beside a Service named tensorgate, Kubernetes sets TENSORGATE_PORT=tcp://ADDRESS:PORT."""
        default = cls.model_fields[str(info.field_name)].default
        return default if str(port).startswith("tcp://") else port

    @field_validator("cache")
    @classmethod
    def _is_no_file(cls, path: Path | None) -> Path | None:
        if path and path.is_file():
            raise ValueError("It is a file")
        return path

    @field_validator("model_repository", mode="before")  # As a Path, "" would be ".".
    @classmethod
    def _exists(cls, path: str | Path | None) -> str | Path | None:
        if path is not None and not os.access(path, os.R_OK):
            raise ValueError("It does not exist, or is not readable")
        return path
