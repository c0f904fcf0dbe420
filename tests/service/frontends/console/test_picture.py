"""The report and its picture, in the single file that `check --html` writes."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from engines import pipeline
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from service.frontends.console.standalone import render
from tests.cases.graphs import proto
from tests.cases.small import contradiction, determinant, scaler
from tests.cases.staged import sandwich
from tests.service.frontends.console.browsing import HOSTILE, boxes, press, selected

pytestmark = pytest.mark.slow


@pytest.fixture
def check(tmp_path):
    def check(model, target="tensorrt-11", **options):
        onnx.save(model, path := tmp_path / "model.onnx")
        submission = Submission(files=ModelFiles(path), options=Options(**options))
        return pipeline.check(submission, TARGETS[target]).report

    return check


@pytest.fixture
def show(page, tmp_path):
    def show(report, title="model.onnx"):
        (path := tmp_path / "report.html").write_text(render(report, title), encoding="ascii")
        page.goto(path.as_uri())
        if report.graph:
            boxes(page).first.wait_for()

    return show


def residual(blocks, name):
    """Four nodes to a block, named by `name(block, op)`. The middle block has a Det."""
    lines = []
    for i in range(blocks):
        third = "Det" if i == blocks // 2 else "Abs"
        lines += [f"a{i} = Relu(x{i})", f"b{i} = Neg(a{i})", f"c{i} = {third}(b{i})"]
        lines += [f"x{i + 1} = Add(x{i}, c{i})"]
    model = proto(f"(float[2, 2] x0) => (float[2, 2] x{blocks}) {{ {' '.join(lines)} }}")
    for index, node in enumerate(model.graph.node):
        node.name = name(index // 4, node.op_type)
    return model


def labels(page):
    return boxes(page).evaluate_all("all => all.map((box) => box.getAttribute('aria-label'))")


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def assert_tidy(page):
    """No box lies on another, and every edge leads down."""
    rectangles = page.locator(".body").evaluate_all(
        "all => all.map((box) => box.getBoundingClientRect().toJSON())"
    )
    for a, b in combinations(rectangles, 2):
        width = min(a["right"], b["right"]) - max(a["left"], b["left"])
        height = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert width <= 0 or height <= 0
    drops = page.locator(".line").evaluate_all(
        "all => all.map((p) => p.getPointAtLength(p.getTotalLength()).y - p.getPointAtLength(0).y)"
    )
    assert min(drops) > 0


@pytest.mark.parametrize(
    "name",
    [
        lambda block, op: f"/net/stage.{block // 50}/block.{block}/{op}",
        lambda block, op: f"/net/block.{block}/{op}",
        lambda block, op: "",
    ],
    ids=["nested scopes", "flat scopes", "no names"],
)
def test_two_thousand_nodes_fold_to_a_screenful(page, check, show, name):
    show(check(residual(500, name), repair=False))
    press(page, "Overview")

    folded = page.locator(".box.group").evaluate_all("all => all.map((box) => box.ariaLabel)")
    assert 5 <= len(folded) <= 14
    assert sum(int(label.split(", ")[1].split()[0]) for label in folded) == 2000
    assert sum("✕ Blocked 1" in label for label in folded) == 1
    # The cuts are between the blocks, where one tensor crosses.
    assert set(page.locator(".shape").all_text_contents()) == {"[2, 2]"}

    page.get_by_label("Blockers").get_by_role("button").click()
    expect(selected(page)).to_contain_text("Det")
    expect(selected(page)).to_be_in_viewport(ratio=1)
    assert boxes(page).count() < 80
    assert_tidy(page)


def test_a_densely_connected_block_is_folded_though_it_is_short(page, check, show):
    sums = [f"x{i} = Sum({', '.join(f'x{j}' for j in range(i))})" for i in range(1, 41)]
    show(check(proto(f"(float[2] x0) => (float[2] x40) {{ {' '.join(sums)} }}"), "cpu"))
    find(page, "x20")

    expect(selected(page)).to_contain_text("Sum_19")
    assert page.locator(".edge").count() < 150  # Of 821.
    assert_tidy(page)


def test_a_scope_that_data_enters_twice_is_two_groups(page, check, show):
    scopes = "shared", "other", "shared", "head"
    show(check(residual(4, lambda block, op: f"/{scopes[block]}/{op}_{block}"), "cpu"))

    groups = page.locator("[aria-expanded] > title").all_text_contents()
    assert groups == list(scopes)
    assert_tidy(page)


def test_pytorchs_modules_fold_nodes_that_have_plain_names(page, check, show):
    model = residual(6, lambda block, op: f"node_{op}_{block}")
    for index, node in enumerate(model.graph.node):
        scopes = ["", "net", f"net.layers.{index // 4}", node.op_type.lower()]
        if node.op_type != "Neg":  # As if an optimizer had made it.
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    show(check(model, "cpu"))

    groups = page.locator("[aria-expanded] > title").all_text_contents()
    assert groups == ["net", *(f"layers.{i}" for i in range(6))]


def test_boxes_say_their_device_and_edges_their_shape(page, check, show):
    model = proto(
        """(float[1, 32, 64, 64] x) => (float[1, 32, 62, 62] y) {
            [weights] w = Neg(stored)
            [conv] features = Conv(x, w)
            [erf] y = Erf(features)
        }""",
        stored=np.full((32, 32, 3, 3), 0.01, np.float32),
    )
    report = check(model, "orin-10", placement="dla-only")
    show(report)

    assert labels(page) == [
        "x, FP32 [1, 32, 64, 64], input",
        "Conv, conv, DLA",
        "Erf, erf, ✕ Blocked",
        "y, FP32 [1, 32, 62, 62], output",
    ]
    expect(page.locator(".shape")).to_have_text(["[1, 32, 62, 62]"])
    legend = ["Predicted for orin-10:", "✕ Blocked 1 node", "DLA 1 node", "1 constant node"]
    expect(page.get_by_label("Legend").get_by_role("listitem")).to_contain_text(legend)
    boxes(page).nth(1).click()
    expect(page.get_by_label("Selection")).to_contain_text(report.placement.nodes["conv"].reason)


def test_a_blocker_in_a_subgraph_marks_the_node_that_holds_it(page, check, show):
    model = proto("""(bool flag, float[2, 2] x) => (float y) {
        [choice] y = If(flag) <
            then_branch = one () => (float a) { [hidden] a = Det(x) },
            else_branch = other () => (float b) { [sum] b = ReduceSum<keepdims = 0>(x) }
        >
    }""")
    show(report := check(model))
    press(page, "Overview")
    press(page, "hidden")

    assert [(node.inputs, sorted(node.inner)) for node in report.graph] == [
        (["flag", "x"], ["hidden", "sum"])
    ]
    expect(selected(page)).to_have_attribute("aria-label", "If, choice, ✕ Blocked")
    expect(page.get_by_label("Selection")).to_contain_text("Inside it, at hidden")


def test_an_invalid_model_is_drawn_too(page, check, show):
    show(check(contradiction()))

    expect(page.locator(".headline")).to_contain_text("invalid")
    expect(selected(page)).to_have_attribute("aria-label", "MatMul, head, ✕ Blocked")


def test_a_report_from_before_there_were_graphs_still_shows(page, check, show):
    show(check(determinant()).model_copy(update={"graph": []}))

    expect(page.get_by_label("Blockers")).to_contain_text("det")
    expect(page.get_by_text("no graph to draw")).to_be_visible()


def test_hostile_names_stay_text(page, check, show):
    model = determinant()
    node, x, y = model.graph.node[0], model.graph.input[0], model.graph.output[0]
    node.name = f"{HOSTILE}\N{RIGHT-TO-LEFT OVERRIDE}"
    node.input[0] = x.name = "__proto__"
    node.output[0] = y.name = "<b>constructor</b>"
    x.type.tensor_type.shape.dim[0].dim_param = HOSTILE
    y.type.tensor_type.shape.dim[0].dim_param = HOSTILE
    show(check(model), title="</title><i>é.onnx")

    expect(page.get_by_role("heading", level=2)).to_have_text("</title><i>é.onnx")
    expect(page.get_by_label("Selection")).to_contain_text(HOSTILE + r"\u{202e}")
    expect(page.get_by_label("Selection")).to_contain_text("__proto__FP32")
    expect(boxes(page).last).to_contain_text("<b>constructor</b>")
    assert page.locator("img, b, i").count() == 0


def test_the_keyboard_walks_folds_and_searches(page, check, show):
    def after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return selected(page).locator("title").text_content(), selected(page).get_attribute(
            "aria-expanded"
        )

    show(check(residual(12, lambda block, op: f"/block.{block}/{op}"), "cpu"))
    page.get_by_role("tree").focus()

    assert after("ArrowDown", "ArrowDown") == ("block.0", "false")
    assert after("ArrowRight") == ("block.0", "true")
    assert after("ArrowRight", "ArrowDown") == ("/block.0/Neg", None)
    assert after("ArrowLeft", "Enter") == ("block.0", "false")
    find(page, "relu")
    assert after("Shift+Enter") == ("/block.11/Relu", None)
    expect(page.get_by_text("12 of 12")).to_be_visible()
    expect(selected(page)).to_be_in_viewport(ratio=1)


def test_search_takes_several_words_and_whole_numbers(page, check, show):
    show(check(residual(40, lambda block, op: f"/net/layer.{block}/inner/{op}"), "cpu"))
    find(page, "layer.3 Neg")

    expect(page.get_by_text("1 of 1", exact=True)).to_be_visible()
    expect(page.get_by_label("Selection")).to_contain_text("/net/layer.3/inner/Neg")


def test_weights_are_found_and_shown_and_int8_is_marked(page, check, show):
    model = proto(
        """(float[n, 64] x) => (float[n, 16] y) {
            q = QuantizeLinear(x, scale, zero)  rounded = DequantizeLinear(q, scale, zero)
            w = DequantizeLinear(packed, scale, zero)
            [narrow] h = MatMul(rounded, w)  [wide] y = MatMul(h, head)
        }""",
        scale=np.float32(0.1),
        zero=np.int8(0),
        packed=np.ones((64, 32), np.int8),
        head=np.ones((32, 16), np.float32),
    )
    show(check(model))
    selection = page.get_by_label("Selection")

    find(page, "head")
    expect(selected(page)).to_have_attribute("aria-label", "MatMul, wide, GPU")
    expect(selection).to_contain_text("weightheadFP32 [32, 16]")
    find(page, "packed")  # Through a node that is not drawn.
    expect(selected(page)).to_have_attribute("aria-label", "MatMul, narrow, GPU · INT8")
    expect(selection).to_contain_text("weightpackedINT8 [64, 32]")
    expect(page.get_by_label("Legend")).to_contain_text("INT8 1 node")


def test_boxes_say_their_stage(page, check, show):
    show(check(sandwich()))

    tags = {label.split(", ")[1]: label.split(", ")[-1] for label in labels(page)}
    assert [tags[name] for name in ("in", "det", "out")] == [
        "GPU · Stage 0",
        "✕ Blocked · Stage 1",
        "GPU · Stage 2",
    ]
    expect(page.get_by_label("Selection")).to_contain_text("Stage 1: ONNX Runtime, on the CPU.")
    expect(page.get_by_label("Legend")).to_contain_text("Stage 2: TensorRT")


def test_a_drag_pans_without_selecting_and_zoom_is_undone_by_fit(page, check, show):
    show(check(scaler()))
    box = boxes(page).nth(1)
    start = box.bounding_box()

    box.hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 - 100, start["y"] + 20, steps=3)
    page.mouse.up()
    assert box.bounding_box()["x"] == pytest.approx(start["x"] - 100, abs=2)
    assert selected(page).count() == 0
    press(page, "Zoom in")
    assert box.bounding_box()["width"] > 1.2 * start["width"]
    press(page, "Fit")
    assert box.bounding_box() == pytest.approx(start)


def test_the_files_policy_runs_only_its_own_script(watch, check, tmp_path):
    tampered = render(check(scaler()), "m") + "<script>document.title = 'changed'</script>"
    (path := tmp_path / "report.html").write_text(tampered)
    watch.page.goto(path.as_uri())

    expect(boxes(watch.page)).to_have_count(3)
    assert watch.page.title() == "m"


def test_writing_the_file_imports_nothing_heavy():
    code = "import sys, service.frontends.console.standalone; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"fastapi", "numpy", "onnx", "pydantic"} & set(modules)
