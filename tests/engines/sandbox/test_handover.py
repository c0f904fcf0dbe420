"""Verification takes over what the check has read."""

from unittest import mock

import pytest

from engines.graph import intake
from engines.rules import inference
from engines.sandbox import handover, verify
from engines.sandbox.steps import Verify
from tests.cases.fused import feed_forward
from tests.cases.small import dense
from tests.engines.verification.accuracy.versions import X, quantized, version


def test_a_plain_model_is_neither_read_nor_inferred_again(tmp_path):
    step = Verify(**vars(version(tmp_path / "version", dense()[0])))

    with (
        mock.patch.object(intake, "read_proto", wraps=intake.read_proto) as read,
        mock.patch.object(inference, "_solve", wraps=inference._solve) as solve,
    ):
        verified = verify.run(step, None)
        assert (read.call_count, solve.call_count) == (0, 0)
        verify.run(step, None)  # As a new process does.
        assert (read.call_count, solve.call_count) == (2, 1)

    assert verified.verification.passed
    assert verified.batching.confirmed


@pytest.mark.parametrize(
    ("model", "samples", "options"),
    [
        (dense()[0], [], {"precision": "fp16"}),
        (quantized(), [{"x": X}], {}),
        (feed_forward(), [], {}),
    ],
    ids=["converted", "quantized", "lowered"],
)
def test_a_new_process_comes_to_the_same_result(tmp_path, model, samples, options):
    step = Verify(**vars(version(tmp_path / "version", model, samples, **options)), trace=True)

    first = verify.run(step, None)

    assert handover.take(step.folder, step.submission) is None
    again = verify.run(step, None)
    assert again.model_copy(update={"footprint": first.footprint}) == first  # That is measured.
