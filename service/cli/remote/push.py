"""`tensorgate push`."""

import sys
import time

import click
from pydantic import BaseModel

from engines.submission import Submission
from service.cli.exits import INTERRUPTED, NO, Failure
from service.cli.output import print_json, size, stacked, styled
from service.cli.progress import ProgressLine
from service.cli.remote.client import Client, model_path
from service.cli.remote.upload import Upload
from service.cli.remote.versions import find_report, format_version
from service.cli.reports import essentials
from service.errors import BadRequest
from service.models.records import WORKING, ModelRecord, VersionRecord

_RECONNECT_SECONDS = 1


class _System(BaseModel):
    limits: dict[str, float]


def run(url: str, name: str | None, submission: Submission, wait: bool, as_json: bool) -> None:
    client = Client(url)
    try:
        path = model_path(submission.files.model.stem if name is None else name)
    except BadRequest as error:
        raise Failure(f"{error} Give another as --name.") from None
    upload = Upload(submission)
    _check_room(client, upload)
    with ProgressLine() as line:
        response = client.request("PUT", path, upload.chunks(line.sent), upload.headers)
        record = client.read(response.data, VersionRecord)
        if wait:
            record = _follow(client, record, line)
    if as_json:
        print_json(record)
    else:
        click.echo(_describe(client, record, is_repeat=response.status == 200))
    if not _is_accepted(record):
        sys.exit(NO)


def _check_room(client: Client, upload: Upload) -> None:
    """A wrong address or key also shows here, before gigabytes are sent."""
    most = client.get("/api/v1/system", _System).limits.get("upload_bytes", upload.size)
    if upload.size > most:
        raise Failure(
            f"The upload is {size(upload.size)}, but the server takes at most {size(most)} "
            f"(--max-upload)."
        )


def _follow(client: Client, record: VersionRecord, line: ProgressLine) -> VersionRecord:
    events = f"{model_path(record.name, record.version)}/events"
    stored = f"{record.name} was stored as version {record.version}"
    hint = f"see `tensorgate show {record.name} {record.version}`"
    try:
        while record.state in WORKING:
            for change in client.events(events, VersionRecord):
                record = change
                line.show(record.state, record.progress)
            if record.state in WORKING:  # A proxy or a restart ended the stream.
                time.sleep(_RECONNECT_SECONDS)
    except KeyboardInterrupt:
        raise Failure(
            f"Interrupted. {stored}, and its build goes on; {hint}.", INTERRUPTED
        ) from None
    except Failure as error:
        raise Failure(f"{error} Before that, {stored}; {hint}.", error.status) from None
    return record


def _is_accepted(record: VersionRecord) -> bool:
    """A CPU may serve all that the target refuses, but that is a yes only if it was asked for."""
    if record.state != "ready":
        return record.state in WORKING or record.state == "unloaded"
    if record.verdict == "supported" or record.device == "gpu":
        return True
    return record.options.get("fallback") == "cpu"


def _describe(client: Client, record: VersionRecord, is_repeat: bool) -> str:
    model = client.get(model_path(record.name), ModelRecord)
    report = find_report(client, record)
    return stacked(
        "The server has these files and options already." if is_repeat else "",
        format_version(client, model, record),
        *(essentials(report) if report else []),
        _next_step(model, record),
    )


def _next_step(model: ModelRecord, record: VersionRecord) -> str:
    if record.state in WORKING:
        advice, command = "Look again with", f"show {record.name} {record.version}"
    elif record.state != "ready":
        return ""
    elif model.default_version == record.version:
        advice, command = "Try it with", f"infer {record.name}"
    else:
        advice = f"Version {model.default_version} stays the default. Change that with"
        command = f"promote {record.name} {record.version}"
    return f"{advice}: {styled(f'tensorgate {command}', 'cyan')}"
