import json
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path

import polars as pl
from simulated import (
    FLEET,
    get_day,
    launch_model,
    make_fleet,
    make_project,
)


def read_queues(result):
    batches = (pl.read_csv(batch["predictions"]).filter("queued") for batch in result.nights)
    return [batch["unit"].to_list() for batch in batches]


def test_each_queued_row_has_a_card_with_evidence(tmp_path):
    batch = launch_model(make_project(tmp_path, FLEET, **make_fleet()), as_of=get_day(120)).score(
        as_of=get_day(125, 3)
    )
    cards = json.loads(Path(batch.cards_file).read_text())
    assert sorted(card["row"]["unit"] for card in cards) == read_queues(batch)[0]
    for card in cards:
        assert any(
            "alarms" in evidence["text"] and evidence["recency"] for evidence in card["facts"]
        )
        low, high = card["uncertainty"]
        assert low <= card["comparable"]["positive"] / card["comparable"]["rows"] <= high
    assert "cause" not in json.dumps(cards)


def test_comparable_cases_have_disjoint_horizons(tmp_path):
    within = {"target": FLEET["target"] | {"within": "14d"}}
    project = launch_model(
        make_project(tmp_path, FLEET | within, **make_fleet()), as_of=get_day(120)
    )
    cards = json.loads(Path(project.score(as_of=get_day(125, 3)).cards_file).read_text())
    pairs = [pair for card in cards for pair in combinations(card["comparable"]["cases"], 2)]
    assert pairs
    for a, b in pairs:
        gap = datetime.fromisoformat(a["time"]) - datetime.fromisoformat(b["time"])
        assert a["row"] != b["row"] or abs(gap) >= timedelta(days=14)
