"""`tensorgate push`."""

import os
import shlex
import sys
import time

import click
from pydantic import BaseModel

from engines.records.submission import Submission
from service.cli.exits import INTERRUPTED, NO, Failure
from service.cli.output import one_line, print_json, size, stacked, styled
from service.cli.progress import ProgressLine
from service.cli.remote.client import Client, model_path
from service.cli.remote.upload import UploadBody
from service.cli.remote.versions import find_report, format_version
from service.cli.reports import essentials
from service.errors import BadRequest
from service.lifecycle.records import WORKING, ModelRecord, VersionRecord

_RECONNECT_SECONDS = 1
_USUAL_FILES = {
    "tokenizer": "tokenizer.json",
    "preprocessor": "preprocessor_config.json",
    "labels": "labels.txt",
}


class _System(BaseModel):
    limits: dict[str, float]


def run(url: str, name: str | None, submission: Submission, wait: bool, as_json: bool) -> None:
    client = Client(url)
    try:
        path = model_path(submission.files.model.stem if name is None else name)
    except BadRequest as error:
        raise Failure(f"{error} Give another as --name.") from None
    if hint := _unused_files(submission):
        click.echo(one_line(hint), err=True)
    upload = UploadBody(submission)
    _check_room(client, upload)
    with ProgressLine() as line:
        response = client.request("PUT", path, upload.chunks(line.sent), upload.headers)
        record = client.read(response.content, VersionRecord)
        if wait:
            record = _follow(client, record, line)
    model = client.get(path, ModelRecord) if record.state == "ready" else None
    if as_json:
        print_json(record)
    else:
        click.echo(_describe(client, model, record, is_repeat=response.status_code == 200))
    if not _is_accepted(model, record):
        sys.exit(NO)


def _unused_files(submission: Submission) -> str | None:
    """They change what callers send, so they are pointed out, and never taken unasked."""
    folder, given = submission.files.model.parent, submission.companions
    # Hugging Face keeps exports in a folder of their own, below these files.
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    flags = []
    for name, file in _USUAL_FILES.items():
        is_settled = name in given if name == "labels" else given.keys() - {"labels"}
        found = next((path for each in folders if (path := each / file).is_file()), None)
        if found and not is_settled:
            flags.append(f"--{name} {shlex.quote(os.path.relpath(found))}")
    if not flags:
        return None
    return f"Files beside the model are not sent. To use them, add: {' '.join(flags)}"


def _check_room(client: Client, upload: UploadBody) -> None:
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


def _is_accepted(model: ModelRecord | None, record: VersionRecord) -> bool:
    if model is None:
        return record.state in WORKING  # With --no-wait, that it is stored is all there is to know.
    return record.options.get("promote") == "manual" if record.held else _is_live(model, record)


def _is_live(model: ModelRecord, record: VersionRecord) -> bool:
    """The model's record may come from a worker or a replica that is still loading the version."""
    if record.state != "ready" or record.held:
        return False
    if model.pinned_version:
        return model.pinned_version == record.version
    return (model.default_version or 0) <= record.version


def _describe(
    client: Client, model: ModelRecord | None, record: VersionRecord, is_repeat: bool
) -> str:
    is_live = model is not None and _is_live(model, record)
    report = find_report(client, record)
    return stacked(
        "The server has these files and options already." if is_repeat else "",
        format_version(client, record, is_default=is_live),
        *(essentials(report) if report else []),
        _next_step(model, record),
    )


def _next_step(model: ModelRecord | None, record: VersionRecord) -> str:
    if record.state in WORKING:
        advice, command = "Look again with", f"show {record.name} {record.version}"
    elif model is None:
        return ""
    elif _is_live(model, record):
        advice, command = "Try it with", f"infer {record.name}"
        command += {"text": " 'A sentence.'", "image": " PHOTO.jpg", None: ""}[record.adapter]
    else:
        default = model.pinned_version or model.default_version
        stays = f"Version {default} stays the default" if default else "No version is the default"
        advice, command = f"{stays}. Change that with", f"promote {record.name} {record.version}"
    return f"{advice}: {styled(f'tensorgate {command}', 'cyan')}"
