"""`tensorgate infer`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from pydantic import BaseModel

from engines.records.options import OPEN, parse_shapes
from engines.records.report import Report
from engines.text import quote
from service.cli.exits import Failure
from service.cli.output import one_line, section, stacked
from service.cli.remote import outputs
from service.cli.remote.client import Client, Refusal, model_path
from service.cli.remote.generation import generate
from service.cli.remote.inputs import read_inputs
from service.cli.remote.items import read_items
from service.cli.remote.messages import LENGTH_HEADER, Metadata, ResponseHead, Value, decode, encode
from service.lifecycle.records import ModelRecord

_CLASSES_SHOWN = 5


class _Config(BaseModel):
    output: list[dict[str, Any]]


def run(
    url: str,
    name: str,
    version: int | None,
    inputs: tuple[str, ...],
    shapes: str | None,
    seed: int,
    output: Path | None,
    as_json: bool,
) -> None:
    if inputs and shapes:
        raise Failure("--shapes is for generated inputs, but inputs were given.")
    if output:
        outputs.check_file(output)
    client, path, sizes = Client(url), model_path(name, version, "/v2"), _parse_shapes(shapes)
    ports = client.get(path, Metadata).inputs
    request: list[Value] | bytes
    classes = None
    if items := read_items(inputs, ports, seed):
        request = [items]
        classes = None if output else _classes_to_show(client, path)
    elif inputs:
        request = read_inputs(inputs, ports)
    else:
        request = generate(ports, _find_report(client, name, version), sizes, seed)
    head, values, seconds = _ask(client, path, request, classes)
    if output:
        outputs.save(output, head, values)
    if as_json:
        click.echo(outputs.as_json(head, values))
        return
    title = click.style(one_line(f"{head.model_name} version {head.model_version}"), bold=True)
    sent = [] if isinstance(request, bytes) else outputs.format_inputs(request)
    click.echo(
        stacked(
            f"{title} answered in {seconds * 1e3:,.1f} ms",
            section("Inputs" if inputs else "Generated inputs", sent),
            section("Outputs", outputs.format_outputs(values)),
            f"Wrote {one_line(str(output))}." if output else "",
        )
    )


def _parse_shapes(text: str | None) -> dict[str, list[int]]:
    try:
        shapes = parse_shapes(text or "")
    except ValueError as error:
        raise Failure(f"--shapes: {error}.") from None
    if any(OPEN in shape for shape in shapes.values()):
        raise Failure(f"--shapes: expected a size for each axis, but got {quote(text)}.")
    return shapes


def _find_report(client: Client, name: str, version: int | None) -> Report | None:
    with suppress(Refusal):  # The inference key may not read it.
        version = version or client.get(model_path(name), ModelRecord).default_version
        return client.get(f"{model_path(name, version)}/report", Report)
    return None


def _classes_to_show(client: Client, path: str) -> dict[str, int]:
    listed = client.get(f"{path}/config", _Config).output
    return {each["name"]: _CLASSES_SHOWN if each.get("label_filename") else 0 for each in listed}


def _ask(
    client: Client, path: str, request: list[Value] | bytes, classes: dict[str, int] | None
) -> tuple[ResponseHead, list[Value], float]:
    body, headers = (request, {}) if isinstance(request, bytes) else encode(request, classes)
    started = time.perf_counter()
    response = client.request("POST", f"{path}/infer", body, headers)
    seconds, data = time.perf_counter() - started, response.content
    try:
        length = int(response.headers.get(LENGTH_HEADER, len(data)))
        head = client.read(data[:length], ResponseHead)
        return head, decode(head, memoryview(data)[length:]), seconds
    except (ValueError, TypeError):
        raise client.stranger("answered with tensors that do not fit their shapes") from None
