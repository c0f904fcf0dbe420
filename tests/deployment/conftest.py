import pytest

from tests.buckets import bucket, seaweed  # noqa: F401
from tests.deployment.images import reachable_folder


@pytest.fixture
def volumes():
    with reachable_folder() as folder:
        yield folder
