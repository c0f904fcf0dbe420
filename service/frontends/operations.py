"""The calls of the Open Inference Protocol and of Triton's extensions, whatever carries them."""

from collections.abc import Callable

from pydantic import BaseModel

from engines.records.report import Port, Record
from service.frontends.server import Server
from service.metrics import triton
from service.metrics.collection import ServerCounts
from service.triton import views
from service.triton.views import platform_of, served_inputs, served_outputs
from service.version import VERSION

# Clients load many models at once, which is no upload unless they send files.
SMALL_LOAD_BYTES = 64 << 10
NO_TRACING = "Tracing is not supported; /metrics and /v2/models/stats have the timings."
NO_LOGGING = "Logging cannot be read or set by a client; start the server with --log-level."


class ServerMetadata(BaseModel):
    name: str = "tensorgate"
    version: str = VERSION
    extensions: list[str] = [
        "binary_tensor_data",
        "classification",
        "model_configuration",
        "model_repository",
        "statistics",
        "schedule_policy",
        "parameters",
    ]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class Statistics(Record):
    model_stats: list[triton.ModelStatistics]


def model_metadata(server: Server, name: str, version: str) -> ModelMetadata:
    endpoint, versions = server.models.endpoint(name, version), server.models.versions(name)
    return ModelMetadata(
        name=name,
        versions=[str(each.number) for each in versions if each.endpoint],
        platform=platform_of(endpoint),
        inputs=_tensor_metadata(served_inputs(endpoint)),
        outputs=_tensor_metadata(served_outputs(endpoint)),
    )


async def statistics(
    server: Server, name: str, version: str, write: Callable[[Statistics], bytes]
) -> bytes:
    """Of one version, or of those that are ready: a model's, or with no name every model's."""
    models = server.models
    if version:
        models.endpoint(name, version)  # Says why, unless the version is ready.
        versions = [models.version(name, version)]
    else:
        versions = models.versions(name) if name else models.all_versions()
    ready = [(each.name, str(each.number)) for each in versions if each.endpoint]

    def render(counts: ServerCounts) -> bytes:
        found = [key for key in ready if key in counts.traffic]
        entries = [triton.statistics(*key, counts.traffic[key]) for key in found]
        return write(Statistics(model_stats=entries))

    return await server.metrics.render(render)


async def index(server: Server, *, only_ready: bool) -> list[views.IndexEntry]:
    entries = await views.index(server.lifecycle, server.repository)
    return [entry for entry in entries if entry.state == "READY" or not only_ready]


async def unload(server: Server, name: str) -> None:
    """As in Triton, a model that is not loaded is no error."""
    if name in server.models.names():
        await server.registry.unload(name)


def _tensor_metadata(served: list[tuple[Port, list[int]]]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=port.name, datatype=str(port.datatype), shape=shape)
        for port, shape in served
    ]
