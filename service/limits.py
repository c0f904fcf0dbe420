"""The settings that bound a model and a request. service/settings.py says how to declare one."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from engines.records.adapters import MOST_PIXELS
from engines.records.options import Shown
from engines.records.report import Record

MIB = 1 << 20

Count = Annotated[int, Field(ge=1), Shown("N")]
Seconds = Annotated[float, Field(gt=0), Shown("SECONDS")]
# A size is given in MiB, its default too, and is kept in bytes.
Size = Annotated[int, Field(ge=1), AfterValidator(lambda given: given * MIB), Shown("MIB")]

MaxNodes = Annotated[
    Count, Field(1_000_000, description="The most nodes in a model, with functions inlined.")
]
MaxNesting = Annotated[
    Count, Field(32, description="The deepest nesting of subgraphs and functions.")
]


def variable_of(name: str) -> str:
    return f"TENSORGATE_{name.upper()}"


class GraphSettings(Record):
    """The server's settings that also bind the commands which read a model."""

    max_nodes: MaxNodes
    max_nesting: MaxNesting


class RequestLimits(Record):
    """What a request, and the requests that wait, may cost. GET /api/v1/system lists the fields."""

    model_config = ConfigDict(extra="forbid", validate_default=True)

    request_bytes: Size = Field(
        256, alias="max_request", description="The largest request, after decompression too."
    )
    output_bytes: Size = Field(
        1024, alias="max_output", description="The largest outputs of one request."
    )
    json_depth: Count = Field(
        100, alias="max_json_depth", description="The deepest nesting of a request's JSON."
    )
    rank: Count = Field(32, alias="max_rank", description="The most axes of a tensor in a request.")
    pixels: Count = Field(
        MOST_PIXELS, alias="max_pixels", description="The most pixels of an image in a request."
    )
    body_seconds: Seconds = Field(
        60, alias="body_timeout", description="The time to send a request."
    )
    run_seconds: Seconds = Field(
        300, alias="run_timeout", description="The time for one run of a model."
    )
    batch_rows: Count = Field(
        64, alias="max_batch", description="The most rows that requests are joined into."
    )
    queue_requests: Count = Field(
        1024, alias="max_queue", description="Requests that may wait for one version."
    )
    queue_bytes: Size = Field(
        512, alias="max_queue_size", description="The bodies of waiting requests, together."
    )
    queue_seconds: Seconds = Field(
        0.5,
        alias="max_queue_wait",
        description="The expected wait from which a long queue is full.",
    )


class MemoryLimits(Record):
    model_config = ConfigDict(extra="forbid", validate_default=True)

    budget_bytes: Annotated[Size | None, Shown("MIB")] = Field(
        None,
        alias="memory_budget",
        description="For loaded models, runs and unsent answers together. Workers divide it. By "
        "default 70% of the machine's or the container's memory.",
    )
    gpu_budget_bytes: Annotated[Size | None, Shown("MIB")] = Field(
        None,
        alias="gpu_memory_budget",
        description="The same for the GPU. By default 90% of its memory.",
    )
    wait_seconds: Seconds = Field(
        30, alias="memory_wait", description="The time that a request may wait for memory."
    )
    keep_seconds: Seconds = Field(
        60,
        alias="keep_unused",
        description="The time that a version which is not live stays in memory with no request.",
    )
