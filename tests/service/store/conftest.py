import uuid
from contextlib import ExitStack

import pytest

from service.store.store import open_store
from tests.buckets import bucket, seaweed  # noqa: F401


@pytest.fixture
def opened():
    """`open_store`, with what it opens closed after the test."""
    with ExitStack() as stack:

        def opened(location, cache=None):
            store = open_store(str(location), cache)
            stack.callback(store.storage.close)
            return store

        yield opened


@pytest.fixture
def replica(bucket, monkeypatch, opened, tmp_path):  # noqa: F811
    """Each call opens the same bucket, by default with a cache of its own."""
    monkeypatch.setattr("service.store.leases._BEAT_SECONDS", 0.1)
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)
    return lambda cache=None: opened(bucket.url, cache or tmp_path / uuid.uuid4().hex)
