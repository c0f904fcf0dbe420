import pytest

from engines import pipeline
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from service.cli.reports import format_report
from tests.cases.graphs import proto


@pytest.mark.parametrize(
    ("axis", "words"),
    [(1, "Batching\n  Proved safe."), (0, 'Each request runs alone. Softmax "mix" works across')],
)
def test_check_says_whether_requests_may_share_a_run(tmp_path, axis, words):
    model = proto(f"(float[n, 2] x) => (float[n, 2] y) {{ [mix] y = Softmax<axis={axis}>(x) }}")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    submission = Submission(files=ModelFiles(tmp_path / "m.onnx"), options=Options())

    text = format_report("m.onnx", pipeline.check(submission, TARGETS["cpu"]).report)

    assert words in text.replace("\x1b[0m", "")
