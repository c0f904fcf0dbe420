import pytest

from service.errors import CannotStart
from service.store.artifacts import Outcome
from tests.service.store.blobs import NOW


def test_a_sweep_takes_what_the_dead_left_and_nothing_of_the_living(tmp_path, opened):
    store = opened(tmp_path)
    store.artifacts.save_outcome("deleted", "host", Outcome())
    left = [tmp_path / name for name in ("tmp/dead", "models/never", "outcomes/empty")]
    for folder in left:
        folder.mkdir(parents=True)
    (tmp_path / "locks/idle").touch()

    with store.storage.scratch() as scratch:
        opened(tmp_path).collect(NOW)
        assert scratch.exists()

    left += [tmp_path / "locks/idle", tmp_path / "outcomes/deleted"]
    assert [path for path in left if path.exists()] == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("thesis.tex", "", "is not a store"), ("format.json", '{"format": 2}', "has format 2")],
)
def test_a_folder_that_is_not_ours_is_refused_untouched(tmp_path, opened, name, content, message):
    (tmp_path / name).write_text(content)

    with pytest.raises(CannotStart, match=message):
        opened(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
