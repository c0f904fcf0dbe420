import pytest
from playwright.sync_api import expect

from tests.servers import Server

pytestmark = pytest.mark.slow


def test_the_list_says_why_a_model_of_the_repository_was_refused(page, tmp_path):
    (tmp_path / "models/net/1").mkdir(parents=True)
    (tmp_path / "models/net/config.pbtxt").write_text('backend: "python"')

    with Server(tmp_path, "--model-repository", tmp_path / "models") as server:
        page.goto(f"{server.url}/#/models")
        expect(page.get_by_role("alert")).to_contain_text("Only ONNX models are served")
        page.goto("about:blank")
