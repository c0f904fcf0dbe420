"""Images, text and ensembles, from the form to an answer."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.cases.adapted import (
    COLORS,
    PREPROCESSOR,
    color_meter,
    deploy,
    embedding_of,
    encoder,
    plain,
    tokenizer,
)
from tests.cases.small import scaler
from tests.service.frontends.console.browsing import (
    HOSTILE,
    copied,
    drop,
    drop_folder,
    open_request,
    press,
    row,
    run,
    uses,
)

pytestmark = pytest.mark.slow


def step(model, inputs, outputs, version=-1):
    maps = {"input_map": inputs, "output_map": outputs}
    return {"model_name": model, "model_version": version} | maps


def load_ensemble(server, name, steps, takes, gives):
    """Its input IN has the type and the dims of `takes`, and OUT has floats of the dims `gives`."""
    config = {"platform": "ensemble", "max_batch_size": 8, "ensemble_scheduling": {"step": steps}}
    config["input"] = [{"name": "IN", "data_type": f"TYPE_{takes[0]}", "dims": takes[1]}]
    config["output"] = [{"name": "OUT", "data_type": "TYPE_FP32", "dims": gives}]
    with server.client() as client:
        client.load_model(name, config=json.dumps(config))


def test_a_folder_with_a_preprocessor_leads_to_an_image_and_its_label(page, server, tmp_path):
    config = {"id2label": dict(enumerate(COLORS.split()))}
    files = {
        "model.onnx": color_meter(),
        "preprocessor_config.json": json.dumps(PREPROCESSOR).encode(),
        "config.json": json.dumps(config).encode(),
        "photos/red.png": plain("red"),
        "README.md": b"",
    }
    page.goto(server.url)
    drop_folder(page, tmp_path / "colors", files)
    expect(page.get_by_label("Name")).to_have_value("colors")
    assert sorted(uses(page).values()) == ["labels", "none", "preprocessor", "sample"]
    press(page, "Deploy")
    expect(row(page, "Version 1")).to_contain_text("image input")

    page.get_by_role("tab", name="Try a request").click()
    press(page, "Send")
    expect(page.get_by_role("alert")).to_have_text("Choose an image first.")
    (tmp_path / (name := "it's é $(touch owned).png")).write_bytes(plain("blue"))
    drop(page, {name: plain("blue")})
    expect(page.get_by_role("img", name=name)).to_be_visible()
    press(page, "Send")

    expect(page.locator(".tensor td").first).to_have_text("blue")
    for language in "curl", "Python":
        assert "1.000000:2:blue" in run(language, copied(page, language), tmp_path)
    assert not (tmp_path / "owned").exists()


def test_a_tokenizer_leads_to_a_sentence_and_its_embedding(page, server, tmp_path):
    page.goto(server.url)
    files = {"tokenizer.json": tokenizer().encode(), "lines.txt": b"the cat\na dog barks\n"}
    drop(page, {"embed.onnx": encoder()} | files)
    page.get_by_text("Ranges and more options").click()
    page.get_by_label("Pooling").select_option("mean")
    page.get_by_label("Normalize").select_option("true")
    press(page, "Deploy")
    page.get_by_role("tab", name="Try a request").click()
    page.get_by_label("Text", exact=True).fill("The cat sleeps")
    press(page, "Send")

    def shown():
        return json.loads(f"[{page.locator('.tensor pre').inner_text()}]")

    np.testing.assert_allclose(shown(), embedding_of("the cat sleeps"), atol=1e-6)
    page.get_by_label("Text", exact=True).fill(f"-n dog {HOSTILE}")
    with page.expect_response("**/infer") as answered:
        press(page, "Send")
    (output,) = answered.value.json()["outputs"]
    assert json.loads(run("curl", copied(page, "curl"), tmp_path))["outputs"] == [output]
    assert run("Python", copied(page, "Python"), tmp_path) == f"{[output]}\n"
    assert list(tmp_path.iterdir()) == []


def test_an_ensemble_shows_its_steps_and_answers(page, server):
    server.deploy("double", scaler(2))
    steps = [step("double", {"x": "IN"}, {"y": "half"})]
    steps += [step("double", {"x": "half"}, {"y": "OUT"}, version=1)]
    load_ensemble(server, "twice", steps, ("FP32", [2]), [2])
    page.goto(f"{server.url}/#/models/twice")

    listed = page.get_by_label("Steps").get_by_role("listitem")
    expect(listed).to_have_text(["double, its live version", "double, version 1"])
    page.get_by_role("tab", name="Try a request").click()
    page.get_by_label("Values of IN").fill("1, 2")
    press(page, "Send")
    expect(page.locator(".tensor pre")).to_have_text("4, 8")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{server.url}/#/models/double")
    press(page, "Delete model")
    expect(page.get_by_role("dialog")).to_contain_text("The ensemble twice uses it.")


def test_an_ensemble_takes_an_image_like_its_step(page, server):
    labels = f"{'<b>' * 70}\ngreen\nblue"
    deploy(server, "meter", color_meter(), preprocessor=PREPROCESSOR, labels=labels)
    for name, inner in {
        "inner": step("meter", {"image": "IN"}, {"scores": "OUT"}),
        "outer": step("inner", {"IN": "IN"}, {"OUT": "OUT"}),
    }.items():
        load_ensemble(server, name, [inner], ("STRING", [1]), [3])
    open_request(page, server, "outer")
    drop(page, {"green.png": plain("lime")})
    expect(page.get_by_role("img", name="green.png")).to_be_visible()
    drop(page, {"missed.png": plain("red")}, on="h1")
    press(page, "Send")

    expect(page.locator(".tensor td").first).to_have_text("green")
    expect(page.locator(".tensor td").nth(2)).to_be_in_viewport(ratio=1)
    expect(page.locator(".tensor")).to_contain_text("<b>" * 70)
    expect(page.locator("[data-heading=Memory] .nothing")).to_be_visible()
    drop(page, {"next.onnx": scaler()}, on="h1")
    expect(page.locator(".file code")).to_have_text(["next.onnx"])


def test_an_ensemble_takes_a_text_like_its_step(page, server):
    deploy(server, "words", encoder(), tokenizer=tokenizer(), options={"pooling": "mean"})
    steps = [step("words", {"text": "IN"}, {"embedding": "OUT"})]
    load_ensemble(server, "wrapped", steps, ("STRING", [1]), [4])
    open_request(page, server, "wrapped")
    page.get_by_label("Text", exact=True).fill("a dog")
    press(page, "Send")

    shown = json.loads(f"[{page.locator('.tensor pre').inner_text()}]")
    expected = server.infer("words", {"text": np.array(["a dog"], object)})["embedding"]
    np.testing.assert_allclose(shown, expected[0], atol=1e-6)

    load_ensemble(server, "wrapped", [steps[0] | {"model_version": 1}], ("STRING", [1]), [4])
    server.http.patch("/api/v1/models/wrapped", json={"default_version": 1}).raise_for_status()
    server.http.post("/v2/repository/models/words/unload").raise_for_status()
    page.get_by_role("link", name="Models").click()
    live = row(page, "wrapped").get_by_role("cell").nth(1)
    expect(live).to_contain_text("None 1 is pinnedThere is no model for step 1")
