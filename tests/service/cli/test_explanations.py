"""The command says why a model, or a part of one, does not run where it was meant to."""

import json

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server
from tests.service.cli.running import call, invoke, save


def test_nodes_that_stay_on_the_gpu_for_one_cause_are_listed_together(tmp_path):
    model = proto(
        "(float16[1, 4, h, 8] x) => (float16[1, 4, h, 8] y) "
        "{ [erf] e = Erf(x) [first] a = Relu(e) [second] y = Sigmoid(a) }"
    )
    path = save(tmp_path / "m.onnx", model)

    text = invoke("check", path, "--target", "orin-10", "--placement", "dla-prefer").stdout

    groups = [line.strip() for line in text.splitlines() if "On the GPU" in line]
    assert groups == ['On the GPU: "first", "second"', 'On the GPU: "erf"']
    assert "The first: The DLA needs static shapes" in text


def test_list_and_show_say_why_a_model_of_the_repository_was_refused(tmp_path):
    (folder := tmp_path / "models/net/1").mkdir(parents=True)
    save(folder / "model.onnx", scaler(2))
    (folder.parent / "config.pbtxt").write_text('backend: "python"')
    flags = "--model-repository", tmp_path / "models", "--backend", "onnxruntime"

    with Server(tmp_path, *flags) as server:
        listed, shown = call(server.url, "list"), call(server.url, "show", "net")
        as_json = json.loads(call(server.url, "list", "--json").stdout)

    assert "net  No user's code is run" in listed.stdout
    assert '"net" was refused. No user' in shown.stderr
    assert (as_json["models"], list(as_json["refused"])) == ([], ["net"])
