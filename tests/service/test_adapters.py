"""Sentences and image files, through a real server."""

import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import transformers
import tritonclient.http as triton
from PIL import Image

from tests.cases.adapted import (
    COLORS,
    PREPROCESSOR,
    WORDS,
    color_meter,
    deploy,
    embedding_of,
    encoder,
    hidden_of,
    plain,
    saved,
    tokenizer,
    upload,
)
from tests.cases.graphs import proto
from tests.servers import PATIENCE, Server, eventually
from tests.service.cli.running import call, save

EMBEDDING = {"pooling": "mean", "normalize": True}
TEXTS = [" ".join(WORDS[4 + (n + i) % 8] for i in range(n % 11)) for n in range(60)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--backend", "onnxruntime", "--memory-budget", 400, "--max-pixels", 40_000_000
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        deploy(server, "colors", color_meter(), preprocessor=PREPROCESSOR, labels=COLORS)
        deploy(server, "embed", encoder(), tokenizer=tokenizer(), options=EMBEDDING)
        yield server
        for use in "runs", "answers":
            eventually(lambda: not server.metric("tensorgate_memory_used_bytes", use=use))  # noqa: B023
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def post(server, name, content, kind="image/png", **params):
    route = f"/v2/models/{name}/infer"
    return server.http.post(route, content=content, headers={"content-type": kind}, params=params)


def as_json(name, *items):
    tensor = {"name": name, "datatype": "BYTES", "shape": [len(items)], "data": items}
    return json.dumps({"inputs": [tensor]})


def data(response):
    assert response.status_code == 200, response.text
    (output,) = response.json()["outputs"]
    return np.reshape(output["data"], output["shape"])


def embed(server, name, texts):
    (result,) = server.infer(name, {"text": np.array(texts, object)}).values()
    return result


def test_clients_see_one_input_of_bytes(server):
    metadata = server.http.get("/v2/models/embed").json()

    assert metadata["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1]}]
    assert metadata["outputs"] == [{"name": "embedding", "datatype": "FP32", "shape": [-1, 4]}]
    assert [server.record(name)["adapter"] for name in ("embed", "colors")] == ["text", "image"]


@pytest.mark.parametrize(
    ("kind", "label"),
    [("JPEG", "image/jpeg"), ("WEBP", "IMAGE/PNG; x=1"), ("PNG", "application/octet-stream")],
)
def test_an_image_as_the_whole_body_is_named(server, kind, label):
    classes = data(post(server, "colors", plain("blue", kind), label))

    assert classes.shape == (1, 3)
    assert classes[0, 0].endswith(":2:blue")


def test_the_query_chooses_the_classes_or_the_scores(server):
    assert data(post(server, "colors", plain("red"), classification=1)) == "1.000000:0:red"
    assert data(post(server, "colors", plain("red"), classification=0)).tolist() == [[1, -1, -1]]
    assert post(server, "colors", plain("red"), classification="top").status_code == 400


def test_each_request_of_a_pipeline_keeps_its_own_type_and_query(server):
    def raw(route, kind, body, last=""):
        head = f"POST /v2/models/{route} HTTP/1.1\r\nContent-Type: {kind}\r\n{last}"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    requests = [
        raw("colors/infer", "image/png", plain("red")),
        raw("embed/infer", "text/plain", b"the cat"),
        raw("colors/infer?classification=1", "image/png", plain("lime")),
        raw("colors/infer?classification=0", "image/png", plain("blue"), "Connection: close\r\n"),
    ]
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), PATIENCE) as wire:
        wire.sendall(b"".join(requests))
        answers = wire.makefile("rb").read().decode()

    assert re.findall(r'"datatype":"(\w+)","shape":\[1,(\d)', answers) == [
        ("BYTES", "3"),
        ("FP32", "4"),
        ("BYTES", "1"),
        ("FP32", "3"),
    ]


def test_images_come_as_binary_or_in_base64_and_keep_their_order(server):
    files = [plain("lime", size=(300, 200)), plain("red"), plain("blue", size=(9, 9))]
    expected = [[-1, 1, -1], [1, -1, -1], [-1, -1, 1]]
    texts = [
        base64.encodebytes(files[0]).decode(),
        "data:image/png;base64," + base64.b64encode(files[1]).decode(),
        base64.urlsafe_b64encode(files[2]).decode().rstrip("="),
    ]

    assert server.infer("colors", {"image": np.array(files, object)})["scores"].tolist() == expected
    assert data(post(server, "colors", as_json("image", *texts), "text/plain")).tolist() == expected
    tensor = triton.InferInput("image", [3], "BYTES").set_data_from_numpy(np.array(files, object))
    with server.client() as client:
        top = triton.InferRequestedOutput("scores", class_count=1)
        classes = client.infer("colors", [tensor], outputs=[top]).as_numpy("scores")
    assert [each.rpartition(b":")[2] for each in classes[:, 0]] == [b"green", b"red", b"blue"]


def test_a_bad_file_fails_its_own_request_alone(server):
    good = plain("red", "JPEG", (600, 400))
    bad = [
        (good[:1000], 400, "The image is damaged or cut off"),
        (b"", 400, "JPEG, PNG or WebP"),
        (b"<svg/>", 400, "JPEG, PNG or WebP"),
        (saved(Image.new("1", (8000, 8000))), 413, "--max-pixels"),
        (saved(Image.new("1", (6000, 6000))), 413, "--memory-budget"),
    ]
    files = [file for each, _, _ in bad for file in (each, good)]

    with ThreadPoolExecutor(len(files)) as pool:
        answers = list(pool.map(lambda file: post(server, "colors", file), files))

    assert all(data(answer)[0, 0].endswith("red") for answer in answers[1::2])
    for answer, (_, status, words) in zip(answers[::2], bad, strict=True):
        assert (answer.status_code, words in answer.text) == (status, True), answer.text


def test_large_images_take_turns_within_the_budget(server):
    large, before = plain("lime", "JPEG", (4000, 3000)), server.resident_mib()

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: post(server, "colors", large), range(6)))

    assert all(data(answer)[0, 0].endswith("green") for answer in answers)
    assert server.resident_mib() < before + 400


@pytest.mark.parametrize(
    ("name", "body", "kind", "words"),
    [
        ("colors", as_json("image", "a cat!"), "", "expected files in base64, but element 0"),
        (
            "colors",
            as_json("image", base64.b64encode(plain("red")).decode(), "AAAA"),
            "",
            "Image 2",
        ),
        ("colors", as_json("image"), "", "at least one image"),
        ("embed", plain("red"), "image/png", "must be uploaded with its preprocessor"),
        ("embed", b"caf\xe9", "text/plain", "must be in UTF-8"),
        ("embed", b"cat", "text/plain; charset=punycode", "Send the text in UTF-8"),
        ("embed", b"cat", "", "a text with Content-Type: text/plain"),
    ],
)
def test_a_wrong_request_is_told_why(server, name, body, kind, words):
    response = post(server, name, body, kind)

    assert (response.status_code, words in response.text) == (400, True), response.text


def test_a_text_may_be_the_whole_body_and_json_is_never_taken_for_one(server):
    for body in "\ufeffThe cat sleeps", as_json("text", "The cat sleeps"):
        result = data(post(server, "embed", body, "text/plain; charset=utf-8"))
        np.testing.assert_allclose(result, [embedding_of("the cat sleeps")], atol=1e-6)


@pytest.mark.parametrize("charset", ["utf-8", "UTF-16LE"])
def test_a_text_is_read_in_its_charset_and_is_never_taken_for_an_image(server, charset):
    answer = post(server, "embed", "RIFF the cat".encode(charset), f"text/plain;charset={charset}")

    np.testing.assert_allclose(data(answer), [embedding_of("riff the cat")], atol=1e-6)


def test_texts_of_different_lengths_share_runs_and_keep_their_own_answers(server):
    texts, runs = [*TEXTS, "dog " * 500], "tensorgate_batch_size_count"
    before = server.metric(runs, model="embed")

    together = embed(server, "embed", texts * 10)
    with ThreadPoolExecutor(16) as pool:
        apart = np.concatenate(list(pool.map(lambda text: embed(server, "embed", [text]), texts)))

    expected = list(map(embedding_of, texts))
    np.testing.assert_allclose(together, expected * 10, atol=1e-6)
    np.testing.assert_allclose(apart, expected, atol=1e-6)
    assert "Padding to 64 tokens changes nothing" in server.report("embed")["batching"]["reason"]
    assert server.metric(runs, model="embed") - before < 5 * len(texts)


def test_without_pooling_zeros_follow_the_shorter_texts(server):
    deploy(server, "hidden", encoder(), tokenizer=tokenizer())

    hidden = embed(server, "hidden", TEXTS)

    assert hidden.shape == (len(TEXTS), 12, 4)
    for row, expected in zip(hidden, map(hidden_of, TEXTS), strict=True):
        np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-5)
        assert not row[len(expected) :].any()


def test_a_model_that_padding_changes_is_never_padded(server):
    model, options = encoder(heeds_mask=False), {"pooling": "cls"}
    deploy(server, "unmasked", model, tokenizer=tokenizer(), options=options)

    result = embed(server, "unmasked", TEXTS)

    np.testing.assert_allclose(result, [hidden_of(text)[0] for text in TEXTS], atol=1e-5)
    assert 'padding changes "hidden"' in server.report("unmasked")["batching"]["reason"]


def bag(inputs, ending):
    """The mean of its tokens' vectors, padding and all."""
    return proto(
        f"""({inputs}) => (y) {{
            words = Gather(table, input_ids)
            mean = ReduceMean<keepdims = 0>(words, one)
            {ending}
        }}""",
        table=np.float32([[1, 0], *([2 + n, 1] for n in range(11))]),
        one=[1],
    )


@pytest.mark.parametrize(
    ("mask", "words"), [("", "cannot be masked"), (", int64[b, s] mask", "outputs with no floats")]
)
def test_a_label_that_survives_padding_is_no_evidence(server, mask, words):
    model = bag(f"int64[b, s] input_ids{mask}", "y = ArgMax<axis = 1>(mean)")
    deploy(server, name := f"bag{len(mask)}", model, tokenizer=tokenizer())

    assert words in server.report(name)["batching"]["reason"]


def test_padding_up_to_a_least_length_must_change_no_answer(server):
    ranged = {"tokenizer": tokenizer(), "options": EMBEDDING | {"dim": "s:9:12:16"}}
    unnamed = json.loads(tokenizer(["zero", *WORDS[1:]])) | {"padding": None}
    fixed = bag("int64[1, 8] input_ids", "y = Identity(mean)")

    deploy(server, "ranged", encoder(), **ranged)
    deploy(server, "fixed", fixed, tokenizer=tokenizer())
    changed = upload(server, "changed", encoder(heeds_mask=False), **ranged).json()
    guessed = upload(server, "guessed", fixed, tokenizer=unnamed).json()

    np.testing.assert_allclose(embed(server, "ranged", ["cat"]), [embedding_of("cat")], atol=1e-6)
    assert 'Padding a text to 9 tokens changes "hidden"' in changed["error"]
    assert "a token that the tokenizer does not name" in guessed["error"]


def test_a_model_of_one_row_takes_several_images(server):
    deploy(server, "single", color_meter(1), preprocessor=PREPROCESSOR)

    images = np.array([plain("red"), plain("blue")], object)

    assert server.infer("single", {"image": images})["scores"].argmax(1).tolist() == [0, 2]


def test_labels_need_no_adapter(server):
    deploy(server, "labelled", color_meter(), labels=COLORS)
    tensor = {"name": "pixels", "datatype": "FP32", "shape": [1, 3, 8, 8], "data": [*range(192)]}
    top = {"name": "scores", "parameters": {"classification": 1}}

    answer = post(server, "labelled", json.dumps({"inputs": [tensor], "outputs": [top]}), "")

    assert data(answer)[0, 0].endswith(":2:blue")
    assert "has no labels any more" in server.put("labelled", color_meter()).json()["held"]


def test_files_that_do_not_fit_make_no_version(server):
    response = upload(
        server, "flipped", color_meter(), preprocessor=PREPROCESSOR | {"do_pad": True}
    )

    assert (response.status_code, "do_pad" in response.text) == (400, True)
    assert server.http.get("/api/v1/models/flipped").status_code == 404


def test_a_new_version_is_judged_as_its_callers_see_it(server):
    text = {"tokenizer": tokenizer(), "options": EMBEDDING | {"min_agreement": 0.99}}
    deploy(server, "judged", encoder(), **text)
    other = text | {"tokenizer": tokenizer(WORDS[:4] + WORDS[:3:-1])}
    lines = [("lines.txt", "\r\n".join(TEXTS[:9]))]

    bare = upload(server, "judged", encoder()).json()
    shuffled = upload(server, "judged", encoder(), samples=lines, **other).json()
    same = deploy(server, "judged", encoder(), samples=lines, **text)

    assert 'input "text" is gone' in bare["held"]
    unscaled = upload(server, "judged", encoder(), **text | {"options": {"pooling": "mean"}}).json()
    assert "made with pooling=mean normalize=false" in unscaled["held"]
    assert "agreement with version 1" in shuffled["held"]
    assert (same["held"], same["accuracy"][0]["rows"]) == (None, 8)
    assert same["verification"]["inputs"] == "sample"


def test_a_configuration_read_from_the_server_can_be_loaded_again(server):
    deploy(server, "again", color_meter(), preprocessor=PREPROCESSOR, labels=COLORS)

    with server.client() as client:
        config = client.get_model_config("again") | {"max_batch_size": 2}
        client.load_model("again", config=json.dumps(config))

    answer = post(server, "again", plain("red"))
    assert (answer.json()["model_version"], data(answer)[0, 0]) == ("2", "1.000000:0:red")


def test_push_takes_the_files_and_a_folder_of_images_for_int8(server, tmp_path):
    weights = np.eye(3, dtype=np.float32).repeat(8, 0).reshape(24, 3, 1, 1)
    model = proto(
        """(float[n, 3, 8, 8] x) => (float[n, 3] scores) {
            c = Conv(x, w) d = Conv(c, v) scores = ReduceMean<keepdims = 0>(d, axes) }""",
        w=weights,
        v=weights.transpose(1, 0, 2, 3).copy(),
        axes=[2, 3],
    )
    (folder := tmp_path / "photos").mkdir()
    for index, color in enumerate(np.random.default_rng(0).integers(0, 256, (40, 3)).tolist()):
        (folder / f"{index}.JPG").write_bytes(plain(tuple(color), "JPEG"))
    (config := tmp_path / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    (labels := tmp_path / "labels.txt").write_text(COLORS)
    (photo := tmp_path / "sky.png").write_bytes(plain("blue"))
    flags = "--preprocessor", config, "--precision", "int8", "--sample", folder

    pushed = call(server.url, "push", save(tmp_path / "int8.onnx", model), *flags)
    again = call(server.url, "push", tmp_path / "int8.onnx", *flags, "--labels", labels)
    answer = call(server.url, "infer", "int8", photo, photo)

    assert (pushed.exit_code, again.exit_code) == (0, 0), pushed.output + again.output
    assert "To use them, add: --labels" in pushed.stderr
    assert "To use them" not in again.stderr
    assert server.record("int8")["accuracy"][0]["against"] == "float"
    assert answer.stdout.count(':2:blue"') == 2


def test_infer_takes_sentences_and_files_of_them(server, tmp_path):
    (lines := tmp_path / "lines.txt").write_text("a dog\n\nthe mat\n")

    result = call(server.url, "infer", "embed", "the cat", "7", lines, "--json")
    missing = call(server.url, "infer", "embed", tmp_path / "typo.txt")

    vectors = np.reshape(json.loads(result.stdout)["outputs"][0]["data"], (4, 4))
    expected = list(map(embedding_of, ["the cat", "7", "a dog", "the mat"]))
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
    assert (missing.exit_code, "typo.txt" in missing.stderr) == (2, True)
    assert call(server.url, "infer", "colors").exit_code == 0


@pytest.mark.slow
@pytest.mark.download
def test_minilm_gives_its_embeddings_alone_and_among_others_and_after_a_restart(
    tmp_path, minilm_path
):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_file=path)
    session = onnxruntime.InferenceSession(minilm_path)
    words = [
        "The",
        "quick",
        "brown",
        "fox,",
        "naïve",
        "as",
        "ever,",
        "jumps",
        "over",
        "13",
        "lazy",
        "dogs",
        "near",
        "Zürich!",
    ]
    texts = [" ".join(words[n % 5 :][: 1 + n % 13]) for n in range(40)] + [" ".join(words * 60)]
    expected = []
    for text in texts:
        given = theirs([text], truncation=True, max_length=512, return_token_type_ids=True)
        mean = session.run(None, dict(given))[0][0].mean(0)
        expected.append(mean / np.linalg.norm(mean))
    flags = "--tokenizer", path, "--pooling", "mean", "--normalize", "--name", "m"

    with Server(tmp_path, "--backend", "onnxruntime") as server:
        assert call(server.url, "push", minilm_path, *flags).exit_code == 0
        with ThreadPoolExecutor(16) as pool:
            among = np.concatenate(list(pool.map(lambda text: embed(server, "m", [text]), texts)))
    with Server(tmp_path, "--backend", "onnxruntime") as server:
        alone = np.concatenate([embed(server, "m", [text]) for text in texts])

    np.testing.assert_allclose(among, expected, atol=1e-5)
    np.testing.assert_allclose(alone, expected, atol=1e-5)
