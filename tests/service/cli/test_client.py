import json
import re
import socket

import pytest

from service.cli.remote import client
from tests.cases.small import scaler, with_external_data
from tests.servers import Server
from tests.service.cli.running import call, response, save, stranger

ADMIN, INFER = {"TENSORGATE_ADMIN_KEY": "clé-of-admin"}, {"TENSORGATE_INFER_KEY": "key-to-infer"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    flags = "--backend", "onnxruntime", "--max-upload", 1
    with Server(tmp_path_factory.mktemp("locked"), *flags, env=ADMIN | INFER) as server:
        yield server


@pytest.fixture
def commands(tmp_path):
    path = save(tmp_path / "m.onnx", scaler())
    return (
        ["push", path],
        ["list"],
        ["show", "m"],
        ["infer", "m"],
        ["promote", "m", 1],
        ["remove", "m"],
    )


def test_each_command_sends_the_key_that_it_needs(locked, commands):
    assert "has no models" in call(locked.url, "list", env=ADMIN).stdout
    for arguments in commands[:-1]:
        assert call(locked.url, *arguments, env=ADMIN).exit_code == 0
    assert call(locked.url, "infer", "m", env=INFER).exit_code == 0
    assert call(locked.url, *commands[-1], env=ADMIN | INFER).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["list"], {}, "needs a key. Set TENSORGATE_ADMIN_KEY."),
        (["infer", "m"], {}, "needs a key. Set TENSORGATE_INFER_KEY."),
        (["list"], {"TENSORGATE_ADMIN_KEY": "secret"}, "refused the key in TENSORGATE_ADMIN_KEY"),
        (["list"], INFER, "needs the admin key, but got the inference key"),
        (["list"], {"TENSORGATE_ADMIN_KEY": "secret\nmore"}, "no header can carry"),
    ],
)
def test_a_missing_or_wrong_key_is_named_but_never_shown(locked, arguments, env, words):
    result = call(locked.url, *arguments, env=env)

    assert result.exit_code == 2
    assert words in result.stderr
    assert "secret" not in result.output


def test_an_upload_that_is_too_large_is_not_sent(locked, tmp_path):
    (tmp_path / "weights.bin").write_bytes(bytes(2_000_000))

    result = call(locked.url, "push", save(tmp_path / "m.onnx", with_external_data()[0]), env=ADMIN)

    assert result.exit_code == 2
    assert "The upload is 2.0 MB, but the server takes at most 1.0 MB" in result.stderr


def test_a_url_needs_no_scheme_and_tls_to_a_plain_port_is_explained(locked):
    address = locked.url.removeprefix("http://")

    assert call(f"{address}/", "list", env=ADMIN).exit_code == 0
    assert "No secure connection" in call(f"https://{address}", "list").stderr


def test_a_server_that_is_down_is_one_sentence_for_every_command(commands):
    with socket.socket() as reserved:  # It is bound, so that the port is ours, but does not listen.
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        results = [call(url, *arguments, "--json") for arguments in commands]

    for result in results:
        assert result.exit_code == 2
        assert (
            f"No server answers at {url}: Connection refused." in json.loads(result.stdout)["error"]
        )


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (response(200, b"<html>\x1b[2J"), 'what is there answered "<html>\\u001b[2J"'),
        (response(200, b'{"models": 1}'), "Expected tensorgate"),
        (response(200, b"[" * 100_000), "Expected tensorgate"),
        (response(404, b"[]"), "answered 404"),
        (response(502), "answered 502 with nothing"),
        (response(400, b'{"error": "\\u001b[2J"}'), "Error: \\x1b[2J"),
        (response(200, b"cut off")[:-2], "broke"),
        (b"SSH-2.0\r\n", "broke"),
        (b"", "broke"),
    ],
    ids=range(9),
)
def test_whatever_else_answers_is_one_sentence_for_every_command(commands, answer, words):
    with stranger(answer) as (url, _):
        results = [call(url, *arguments) for arguments in commands]

    for result in results:
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert words in result.stderr


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed_so_the_key_goes_nowhere_else(commands, status):
    with (
        stranger(response(200)) as (elsewhere, overheard),
        stranger(response(status, header=f"Location: {elsewhere}/")) as (url, heard),
    ):
        results = [call(url, *arguments, env=INFER) for arguments in commands]

    assert {each["Authorization"] for each in heard} == {"Bearer key-to-infer"}
    assert overheard == []
    assert all(f'redirects to "{elsewhere}/"' in result.stderr for result in results)


def test_loopback_goes_through_no_proxy_and_a_path_in_the_url_is_kept():
    with (
        stranger(response(502)) as (proxy, overheard),
        stranger(response(200, b'{"models": []}')) as (url, heard),
    ):
        result = call(
            f"{url}/gate", "list", env={"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        )

    assert (result.exit_code, overheard, heard[0]["path"]) == (0, [], "/gate/api/v1/models")


def test_any_other_server_is_reached_through_the_proxy(monkeypatch):
    monkeypatch.setattr(client, "_LOOPBACK", re.compile("nothing"))
    with (
        stranger(response(200, b'{"models": []}')) as (proxy, overheard),
        stranger(response(502)) as (url, heard),
    ):
        result = call(url, "list", env={"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""})

    assert (result.exit_code, heard, overheard[0]["path"]) == (0, [], f"{url}/api/v1/models")


@pytest.mark.parametrize(
    "variables",
    [
        {"no_proxy": "localhost,fd00::/8"},
        {"no_proxy": "[::1]"},
        {"all_proxy": "socks5://{}"},
        {"https_proxy": "socks5://{}"},
        {"http_proxy": "socks5://{}", "no_proxy": "127.0.0.1"},
    ],
)
def test_proxy_variables_that_do_not_concern_the_url_are_passed_over(monkeypatch, variables):
    monkeypatch.setattr(client, "_LOOPBACK", re.compile("nothing"))
    with stranger(response(200, b'{"models": []}')) as (url, heard):
        given = {name: text.format(url.removeprefix("http://")) for name, text in variables.items()}
        result = call(url, "list", env={"http_proxy": ""} | given)

    assert (result.exit_code, heard[0]["path"]) == (0, "/api/v1/models")


@pytest.mark.parametrize(
    ("scheme", "words"), [("http", "The proxy for"), ("socks5", "https URL in http_proxy")]
)
def test_a_proxy_that_cannot_be_used_gets_the_blame(monkeypatch, scheme, words):
    monkeypatch.setattr(client, "_LOOPBACK", re.compile("nothing"))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        result = call(address, "list", env={"http_proxy": f"{scheme}://{address}", "no_proxy": ""})

    assert result.exit_code == 2
    assert words in result.stderr


@pytest.mark.parametrize("form", ["ftp://{}", "http://me:secret@{}", "{}0000000", "{}?a=1", ""])
def test_a_malformed_url_is_refused_before_anything_is_sent(form):
    with stranger(response(200)) as (url, heard):
        result = call(form.format(url.removeprefix("http://")), "list")

    assert (result.exit_code, heard) == (2, [])
    assert "URL" in result.stderr
    assert "secret" not in result.stderr
