"""Models from a Triton repository."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server
from tests.service.frontends.console.browsing import open_request, press, row

pytestmark = pytest.mark.slow


RESHAPED = """
max_batch_size: 4
input [{ name: "x", data_type: TYPE_FP32, dims: [1, 2], reshape: { shape: [2] } }]
output [{ name: "y", data_type: TYPE_FP32, dims: [2] }]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, config in {"net": 'backend: "python"', "reshaped": RESHAPED}.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "config.pbtxt").write_text(config)
    onnx.save(scaler(), folder / "reshaped/1/model.onnx")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    flags = "--backend", "onnxruntime", "--model-repository", models
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        yield server


def test_the_list_marks_them_and_says_why_one_was_refused(page, server):
    page.goto(f"{server.url}/#/models")

    expect(page.get_by_role("alert")).to_contain_text('the backend is "python"')
    expect(row(page, "reshaped").locator(".badge")).to_have_text(["repository", "ready"])


def test_a_request_has_the_shapes_of_the_configuration(page, server):
    open_request(page, server, "reshaped")
    expect(page.get_by_label("Shape of x")).to_have_value("1, 1, 2")
    page.get_by_label("Values of x").fill("1, 2")
    press(page, "Send")

    expect(page.locator(".tensor")).to_have_text("y FP32 [1, 2]2, 4")


def test_a_refused_reload_is_marked_until_a_load_works(page, server, models):
    config = models / "reshaped/config.pbtxt"
    config.write_text('backend: "python"')
    assert server.http.post("/v2/repository/models/reshaped/load").status_code == 400
    config.write_text(RESHAPED)
    page.goto(f"{server.url}/#/models")
    expect(row(page, "reshaped")).to_contain_text("reload refused")

    page.get_by_role("link", name="reshaped").click()
    expect(page.get_by_role("alert")).to_contain_text('the backend is "python"')
    press(page, "Load again")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_report_and_the_request_follow_an_edited_file(page, server, models):
    open_request(page, server, "reshaped")
    expect(page.get_by_label("Shape of x")).to_have_value("1, 1, 2")
    edited = proto("(float[n, 3] z) => (float[n, 3] y) { y = Neg(z) }")
    onnx.save(edited, models / "reshaped/1/model.onnx")
    (models / "reshaped/config.pbtxt").unlink()
    press(page, "Load again")

    expect(page.get_by_label("Shape of z")).to_have_value("1, 3")
    page.get_by_role("tab", name="Report").click()
    expect(page.get_by_label("Inputs and outputs")).to_contain_text("[n, 3]")
