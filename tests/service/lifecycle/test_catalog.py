from concurrent.futures import ThreadPoolExecutor

import pytest

from service.model_config import ModelConfig
from service.store import folder
from service.store.catalog import Catalog, Intent, Source
from service.store.folder import Folder


@pytest.fixture
def catalog(tmp_path):
    return Catalog(Folder(tmp_path))


def newest_intent(catalog):
    return catalog.intent("m", catalog.survey()["m"].intent)[1]


def test_a_wished_number_is_granted_only_above_all_earlier_ones(catalog):
    wishes = [("a", 3), ("a", 3), ("b", 3), ("c", 1), ("c", 9), ("d", None)]

    numbers = [catalog.add("m", Source(model=model), None, wish).version for model, wish in wishes]

    assert numbers == [3, 3, 4, 5, 9, 10]


def test_another_config_is_another_version_of_the_same_source(catalog):
    source, config = Source(model="a"), ModelConfig(max_batch_size=4)

    numbers = [catalog.add("m", source, each).version for each in (None, config, config, None)]

    assert numbers == [1, 2, 2, 3]
    assert (catalog.get("m", 2).config, catalog.get("m", 2).source) == (config, source)


def test_a_pin_that_is_replaced_during_a_listing_is_not_taken_for_none(catalog, monkeypatch):
    catalog.amend("m", lambda _: {"pinned": 1})

    def replaced_once_named(path):
        monkeypatch.undo()
        names = folder._entries(path)
        catalog.amend("m", lambda _: {"pinned": 2})
        return names

    monkeypatch.setattr(folder, "_entries", replaced_once_named)

    assert catalog.intent("m", catalog.entries("m").intent)[1].pinned == 2


def test_changes_of_intent_at_once_lose_none(catalog):
    def add(digit):
        catalog.amend("m", lambda intent: {"loads": intent.loads | 1 << digit})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(32)))

    assert newest_intent(catalog).loads == (1 << 32) - 1


def test_a_writer_that_falls_behind_does_not_lose_its_change(catalog):
    others = [{"loads": 1}, {"loads": 2}]

    def pin(_):
        while others:
            catalog.amend("m", lambda _: others[0])
            others.pop(0)
        return {"pinned": 5}

    catalog.amend("m", pin)

    assert newest_intent(catalog) == Intent(pinned=5, loads=2)
    assert len(catalog.survey()["m"].intents) == 1


def test_a_damaged_intent_says_so_and_can_be_replaced(tmp_path, catalog):
    catalog.amend("m", lambda _: {"unloaded": True})
    (tmp_path / "models/m/1.intent").write_text("{")

    assert newest_intent(catalog) == Intent(is_damaged=True)
    catalog.amend("m", lambda _: {"pinned": 1})
    assert newest_intent(catalog) == Intent(pinned=1, is_damaged=True)
