"""Kubernetes's real API server, with no node and no controller, on free loopback ports."""

import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import httpx

from tests.buckets import free_ports
from tests.programs import require
from tests.servers import PATIENCE, eventually

NAMESPACE = "restricted"


@contextmanager
def running(program, flags, folder):
    """Yield a function that fails, with the program's log, once the program has ended."""
    path, log = require(program), folder / f"{program}.log"
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    with log.open("wb") as file:
        process = subprocess.Popen([path, *arguments], stdout=file, stderr=file, cwd=folder, env={})

    def check():
        assert process.poll() is None, log.read_text()[-4000:]

    try:
        yield check
    finally:
        process.kill()
        process.wait()


def wait_for(http, path, *checks):
    def answers():
        for check in checks:
            check()
        try:
            return http.get(path).is_success
        except httpx.TransportError:
            return False

    eventually(answers, path)


@contextmanager
def api_server(folder):
    """Yield a client. `NAMESPACE` admits only pods that meet the restricted security standard."""
    port, *etcd_ports = free_ports(3)
    clients, peers = (f"http://127.0.0.1:{each}" for each in etcd_ports)
    token, certificate, key = secrets.token_hex(), folder / "certificate", folder / "key"
    (folder / "tokens").write_text(f"{token},tests,tests,system:masters\n")
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    )
    files = "-out", certificate, "-keyout", key
    subprocess.run([require("openssl"), *request.split(), *files], capture_output=True, check=True)
    etcd = {
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    server = {
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "etcd-servers": clients,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": "tokens",
        "service-account-issuer": "tests",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        # No controller makes the default account that this would look for.
        "disable-admission-plugins": "ServiceAccount",
        "watch-cache": "false",
    }
    with ExitStack() as stack:
        checks = [
            stack.enter_context(running(program, flags, folder))
            for program, flags in (("etcd", etcd), ("kube-apiserver", server))
        ]
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            timeout=PATIENCE,
            trust_env=False,
        )
        http = stack.enter_context(client)
        wait_for(http, "/readyz", *checks)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        http.post("/api/v1/namespaces", json=namespace).raise_for_status()
        nvidia = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        http.post("/apis/node.k8s.io/v1/runtimeclasses", json=nvidia).raise_for_status()
        yield http


def complaints(http, resource):
    """Return the errors and warnings that creating a resource would get."""
    version = resource["apiVersion"]
    group = "api/v1" if version == "v1" else f"apis/{version}"
    response = http.post(
        f"/{group}/namespaces/{NAMESPACE}/{resource['kind'].lower()}s",
        params={"dryRun": "All", "fieldValidation": "Strict"},
        json=resource,
    )
    errors = [] if response.is_success else [response.json()["message"]]
    return errors + response.headers.get_list("warning")
