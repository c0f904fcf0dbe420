import pytest

from service.errors import QueueFull
from service.limits import RequestLimits
from service.serving.admission import Admission


def test_bodies_on_their_way_count_only_behind_requests_that_wait():
    admission = Admission("m", RequestLimits(max_queue=8), None)
    admission.arriving = 1000
    for _ in range(4):
        assert not admission.is_long()
        admission.expect(1)
        admission.enter(1)

    assert admission.is_long()
    with pytest.raises(QueueFull, match="--max-queue"):
        admission.expect(1)
    admission.enter(1)  # One whose body has been gathered still has room.
