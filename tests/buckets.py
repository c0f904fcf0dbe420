"""A real S3-compatible server, SeaweedFS, as its own process on free loopback ports."""

import json
import os
import signal
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.programs import require
from tests.servers import eventually

_BUCKET, _KEY, _SECRET = "models", "test-key", "test-secret"
_PARTS = "master", "volume", "filer", "s3"
_PORTS = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


def aws_environment(endpoint):
    """All that boto3 could look for, so that it asks nothing else and reads nobody's own files."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@dataclass(frozen=True)
class Prefix:
    """A place for one store. `client` is boto3's, to look behind the store's back."""

    name: str
    prefix: str
    env: dict
    client: object

    @property
    def url(self):
        return f"s3://{self.name}/{self.prefix}"

    def flags(self, folder):
        """For `Server(folder, *flags, env=env)`."""
        return "--store", self.url, "--cache", folder / "cache"

    def address(self, key):
        return {"Bucket": self.name, "Key": f"{self.prefix}/{key}"}

    def keys(self, below=""):
        page = self.client.list_objects_v2(Bucket=self.name, Prefix=f"{self.prefix}/{below}")
        return [item["Key"].removeprefix(f"{self.prefix}/") for item in page.get("Contents", [])]


class Seaweed:
    """Use it in a `with` block. Its data and its log are in `folder`."""

    def __init__(self, folder):
        self._program, self._folder = require("weed"), folder
        self._boto3 = pytest.importorskip("boto3")

    def __enter__(self):
        for _ in range(3):  # Another test may take a port between its choice and its use.
            self._start()
            try:
                eventually(lambda: self.process.poll() is not None or self._takes_writes(), "S3")
            except BaseException:
                self.__exit__()
                raise
            if self.process.poll() is None:
                return self
        raise AssertionError((self._folder / "log").read_text()[-4000:])

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for part in _PARTS:  # It has no flag to put these elsewhere.
            port = self._ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def bucket(self):
        return Prefix(_BUCKET, f"stores/{uuid.uuid4().hex[:8]}", self.env, self._client)

    @contextmanager
    def outage(self):
        """The worst kind: connections are accepted, and never answered."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)  # Until then a thread may answer.
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _start(self):
        from botocore.config import Config

        data = self._folder / uuid.uuid4().hex[:8]
        data.mkdir(parents=True)
        keys = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin"]}
        (data / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._ports = ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
        flags = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": data,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 16,
            "volume.minFreeSpace": "16MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        arguments = [f"-{name}={value}" for name, value in flags.items()]
        with (self._folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [self._program, "-logtostderr", "server", *arguments],
                stdout=log,
                stderr=log,
                cwd=data,
                # One volume at a time, as it would otherwise wait to make seven.
                env={"HOME": str(data), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            )
        self.env = aws_environment(f"http://127.0.0.1:{ports['s3.port']}")
        self._client = self._boto3.Session(_KEY, _SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def _takes_writes(self):
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            if not self._client.list_buckets()["Buckets"]:
                self._client.create_bucket(Bucket=_BUCKET)
            for key in "first", "second":  # SeaweedFS 4.18 stalls the second until it is 15 s old.
                self._client.put_object(Bucket=_BUCKET, Key=key, Body=b"warm")
        except (BotoCoreError, ClientError):
            return False
        return True


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def bucket(seaweed):
    return seaweed.bucket()
