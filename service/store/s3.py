"""The objects below one prefix of a bucket. Only this file knows boto3."""

import base64
import hashlib
import io
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

import boto3  # type: ignore[import-untyped]
from boto3.exceptions import Boto3Error  # type: ignore[import-untyped]
from boto3.s3.transfer import TransferConfig  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]

from service.errors import StoreDown
from service.store.storage import Entry

PART_BYTES = 16 << 20
_TRANSFER = TransferConfig(PART_BYTES, 4, PART_BYTES, num_download_attempts=2)
_MISSING = "NoSuchKey", "404"
_CONFLICT_ATTEMPTS = 5
_REST_SECONDS = 1
_DIRECTORY_BUCKET = "--x-s3"  # Amazon's buckets of this kind have no Content-MD5.


class Stored(NamedTuple):
    content: bytes
    entry: Entry


class Objects:
    """Every failure is a StoreDown, within seconds."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        self._health = _Health(self.url)
        with self._health.attempt():
            session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
            self._client = session.client("s3", config=_config(seconds=4, attempts=2))
            # For large files, whose parts share a line and may take a while to be stored.
            self._patient = session.client("s3", config=_config(seconds=15, attempts=3))
        if not bucket.endswith(_DIRECTORY_BUCKET):
            for client in self._client, self._patient:
                for operation in "PutObject", "UploadPart":
                    client.meta.events.register(f"provide-client-params.s3.{operation}", _add_md5)

    def get(self, key: str) -> Stored | None:
        with self._health.attempt(), _ignoring(*_MISSING):
            answer = self._client.get_object(**self._address(key))
            return Stored(answer["Body"].read(), _entry(answer, _now(answer)))
        return None

    def put(self, key: str, content: bytes) -> None:
        with self._health.attempt():
            self._client.put_object(**self._address(key), Body=content)

    def swap(self, key: str, content: bytes, token: str | None) -> str | None:
        """Write only if the object has this token, or for None is absent. Return its new token."""
        condition = {"IfMatch": token} if token else {"IfNoneMatch": "*"}
        request = {**self._address(key), "Body": content, **condition}
        with self._health.attempt(), _ignoring("PreconditionFailed", *_MISSING):
            for attempt in range(1, _CONFLICT_ATTEMPTS):
                with _ignoring("ConditionalRequestConflict"):  # A rival's write is undecided.
                    return str(self._client.put_object(**request)["ETag"])
                time.sleep(0.05 * attempt)
            return str(self._client.put_object(**request)["ETag"])
        return None

    def delete(self, key: str) -> None:
        with self._health.attempt(), _ignoring(*_MISSING):
            self._client.delete_object(**self._address(key))

    def listing(self, prefix: str) -> dict[str, Entry]:
        """One request for each thousand objects."""
        return {
            item["Key"].removeprefix(self._prefix): _entry(item, _now(page))
            for page in self._pages("list_objects_v2", prefix)
            for item in page.get("Contents", [])
            if not item["Key"].endswith("/")  # What consoles make for a folder.
        }

    def is_empty(self) -> bool:
        with self._health.attempt():
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=9)
        return all(item["Key"].endswith("/") for item in page.get("Contents", []))

    def upload(self, key: str, path: Path) -> None:
        client = self._client_for(path.stat().st_size)
        with self._health.attempt():
            client.upload_file(str(path), **self._address(key), Config=_TRANSFER)

    def download(self, key: str, path: Path) -> bool:
        """Say whether there was such an object."""
        with self._health.attempt(), _ignoring(*_MISSING):
            size = self._client.head_object(**self._address(key))["ContentLength"]
            client = self._client_for(size)
            client.download_file(Filename=str(path), **self._address(key), Config=_TRANSFER)
            return True
        return False

    def unfinished_uploads(self, prefix: str) -> list[tuple[str, str]]:
        """The key and the id of each multipart upload that has begun and not ended."""
        return [
            (item["Key"].removeprefix(self._prefix), item["UploadId"])
            for page in self._pages("list_multipart_uploads", prefix)
            for item in page.get("Uploads", [])
        ]

    def abort_upload(self, key: str, upload_id: str) -> None:
        with self._health.attempt(), _ignoring("NoSuchUpload"):
            self._client.abort_multipart_upload(**self._address(key), UploadId=upload_id)

    def _pages(self, operation: str, prefix: str) -> list[Any]:
        with self._health.attempt():
            paginator = self._client.get_paginator(operation)
            return list(paginator.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{prefix}/"))

    def _client_for(self, size: int) -> Any:
        return self._client if size < PART_BYTES else self._patient

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


class _Health:
    """In an outage one call at a time finds out whether it is over, and the others fail at once.

    Otherwise each would wait out its timeout, and together they would use up the threads.
    """

    def __init__(self, url: str) -> None:
        self._url, self._probe = url, threading.Lock()
        self._trouble: str | None = None
        self._resting_until = 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        trouble = self._trouble
        if trouble and (time.monotonic() < self._resting_until or not self._probe.acquire(False)):
            raise StoreDown(trouble)
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError) as error:
            message = f"The store {self._url} is unavailable: {_cause(error)}."
            self._trouble, self._resting_until = message, time.monotonic() + _REST_SECONDS
            raise StoreDown(message) from None
        else:
            if trouble:
                self._trouble = None
        finally:
            if trouble:
                self._probe.release()


def _config(seconds: float, attempts: int) -> Any:
    return Config(
        connect_timeout=seconds,
        read_timeout=seconds,
        retries={"mode": "standard", "total_max_attempts": attempts},
        max_pool_connections=32,
        # Not every server knows the newer checksums, and blobs are checked by their own hashes.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """A bucket with Object Lock refuses a write with no checksum. Every server knows this one."""
    body = io.BytesIO(params["Body"]) if isinstance(params["Body"], bytes) else params["Body"]
    digest, start = hashlib.md5(usedforsecurity=False), body.tell()
    while chunk := body.read(1 << 20):
        digest.update(chunk)
    body.seek(start)
    params["ContentMD5"] = base64.b64encode(digest.digest()).decode()


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response.get("Error", {}).get("Code") not in codes:
            raise


def _cause(error: Exception) -> str:
    if isinstance(error, ClientError):
        answer = error.response.get("Error", {})
        message = str(answer.get("Message")).rstrip(".")
        return f"it answered {error.operation_name} with {answer.get('Code')} ({message})"
    return str(error).rstrip(".")


def _now(answer: Any) -> datetime | None:
    """The time by the bucket's clock, as no replica's own is to be trusted."""
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
    return None


def _entry(item: Any, now: datetime | None) -> Entry:
    return Entry(item["ETag"], (now - item["LastModified"]).total_seconds() if now else 0)
