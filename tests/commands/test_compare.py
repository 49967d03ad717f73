import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knownby import BadInput, compare

COLUMNS = frozendict(time="at", label="y", champion="old", challenger="new")
RNG = np.random.default_rng(0)
Y = RNG.random(2000) < 0.6
OLD, NEW = (1 / (1 + np.exp(skill * (0.5 - Y) + RNG.normal(size=2000))) for skill in (1, 3))


def make_table(y=Y, old=OLD, new=NEW, minutes=60):
    at = np.datetime64("2024-01-01", "us") + np.arange(len(y)) * np.timedelta64(minutes, "m")
    return pl.DataFrame({"at": at, "y": y, "old": old, "new": new})


def run_compare(frame, metric="accuracy", **options):
    return compare(frame, **{**COLUMNS, **options}, metric=metric)


def set_nulls(frame, name, rows):
    return frame.with_columns(frame[name].clone().scatter(rows, None))


@pytest.mark.parametrize(
    ("metric", "reference_metric", "sign"),
    [
        ("accuracy", lambda y, p: accuracy_score(y, p >= 0.5), 1),
        ("roc_auc", roc_auc_score, 1),
        ("log_loss", log_loss, -1),
        ("mae", mean_absolute_error, -1),
    ],
)
@pytest.mark.parametrize("sequential", [False, True])
def test_positive_difference_favours_the_challenger(metric, reference_metric, sign, sequential):
    result, old, new = (
        run_compare(make_table(), metric, sequential=sequential),
        reference_metric(Y, OLD),
        reference_metric(Y, NEW),
    )
    assert result["verdict"] == "better"
    assert result["scores"] == pytest.approx({"champion": old, "challenger": new})
    assert result["difference"] == pytest.approx(sign * (new - old))
    assert 0 < result["interval"][0] < result["difference"] < result["interval"][1]
    assert run_compare(make_table(Y, NEW, OLD), metric, sequential=sequential)["verdict"] == "worse"


@pytest.mark.parametrize(
    ("yes", "no"),
    [("UP", "DOWN"), ("Yes", "no"), (True, False), ("TRUE", "False"), (1, 0), (2, 1), (1.0, -1.0)],
)
def test_classes_accept_any_representation(yes, no):
    y, old, new = (np.where(column >= 0.5, yes, no) for column in (Y, OLD, NEW))
    expected = run_compare(make_table())["interval"]
    for frame in (make_table(y, old, new), make_table(y, old, NEW), make_table(y, OLD, NEW)):
        assert run_compare(frame)["interval"] == expected


def test_boolean_predictions_match_integer_labels():
    assert (
        run_compare(make_table(Y * 1, OLD >= 0.5, NEW >= 0.5))["scores"]
        == run_compare(make_table())["scores"]
    )


@pytest.mark.parametrize("classes", [["red", "amber", "green"], [0, 1, 2]])
def test_accuracy_accepts_multiclass_labels(classes):
    y, old = (np.resize(classes[:count], 600) for count in (3, 2))
    assert run_compare(make_table(y, old, y))["scores"] == pytest.approx(
        {"champion": 1 / 3, "challenger": 1}
    )


def test_positive_class_is_inferred_from_scores_unless_given():
    frame = make_table(np.where(Y, "UP", "DOWN"))
    inferred, explicit = (
        run_compare(frame, "roc_auc"),
        run_compare(frame, "roc_auc", positive="down"),
    )
    assert (inferred["positive"], explicit["positive"]) == ("UP", "DOWN")
    assert explicit["difference"] == pytest.approx(-inferred["difference"])


def test_result_is_independent_of_input_type_and_row_order(tmp_path):
    shuffled = make_table().sample(fraction=1, shuffle=True, seed=0)
    shuffled.write_csv(tmp_path / "predictions.csv")
    for source in (shuffled, shuffled.to_pandas(), tmp_path / "predictions.csv"):
        assert (
            run_compare(source, "brier").to_dict() == run_compare(make_table(), "brier").to_dict()
        )


def test_pending_and_unpredicted_rows_are_counted_and_not_scored():
    result = run_compare(
        set_nulls(set_nulls(make_table(), "y", range(1500, 2000)), "new", [0, 1, 1999])
    )
    assert (result["rows"], result["pending"], result["unanswered"]) == (1498, 500, 2)
    assert result["interval"] == run_compare(make_table()[2:1500])["interval"]
    assert "for lack of a prediction: 2." in " ".join(result.document.lead)


def test_labels_that_arrived_early_are_reported():
    slow = 1500 + np.flatnonzero(~Y[1500:])
    result = run_compare(set_nulls(make_table(), "y", slow))
    assert result["early"] > 0
    assert f"{result['early']:,}" in " ".join(result.document.lead)
    assert run_compare(set_nulls(make_table(), "y", range(1500, 2000)))["early"] == 0


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "mae"])
@pytest.mark.parametrize("frame", [make_table().with_columns(y=None), make_table()[:0]])
def test_verdict_is_wait_without_labels(frame, metric, sequential):
    result = run_compare(frame, metric, sequential=sequential)
    assert (result["verdict"], result["difference"], result["rows"]) == ("wait", None, 0)
    assert result.document.lead[0].startswith("No row")


@pytest.mark.parametrize("row_count", [1, 24, 240])
@pytest.mark.parametrize("metric", ["accuracy", "roc_auc"])
def test_small_samples_wait_and_serialize_to_json(row_count, metric):
    result = run_compare(make_table(np.where(Y, "UP", "DOWN"))[:row_count], metric, sequential=True)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()
    assert result.document.headline.startswith("Wait")


def test_horizon_increases_the_block_length():
    for horizon in ("30d", timedelta(days=30)):
        result = run_compare(make_table(), sequential=True, horizon=horizon)
        assert (result["verdict"], result["block_seconds"]) == ("wait", 30 * 86_400)


def test_integer_capacity_applies_per_timestamp():
    panel = make_table().with_columns(pl.col("at").dt.truncate("1d"))
    expected = panel.filter(pl.col("new").rank(descending=True).over("at") <= 9)["y"].mean()
    result = run_compare(panel, "precision_at_capacity", capacity=9)
    assert result["scores"]["challenger"] == pytest.approx(expected)


STRING_LABELS = np.where(Y, "UP", "DOWN")


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_table(), {"challenger": "nwe"}, "no column 'nwe'. Did you mean 'new'"),
        (make_table(), {"metric": "acuracy"}, "Did you mean 'accuracy'"),
        (make_table(), {"metric": "precision_at_capacity"}, "--capacity"),
        (make_table(), {"alpha": 5}, "between 0 and 0.5"),
        (make_table(), {"horizon": "soon"}, "soon"),
        (make_table().with_columns(new=None), {}, "'new' is empty"),
        (set_nulls(make_table(), "at", [6]), {}, "'at'.* row 7"),
        (make_table().with_columns(at=pl.lit("soon")), {}, "'soon'"),
        (make_table(STRING_LABELS), {"metric": "mae"}, "'y'.*'DOWN'.*row 1.*mae"),
        (make_table(new=np.r_[NEW[:-1], np.inf]), {"metric": "mae"}, "row 2000"),
        (make_table(new=(NEW * 100).round()), {}, "needs a class or a probability"),
        (make_table(STRING_LABELS, new=np.where(Y, "rise", "fall")), {}, "down, up"),
        (make_table(STRING_LABELS), {"positive": "UPP"}, "'UPP'.*Did you mean 'up'"),
        (make_table(STRING_LABELS, new=1 - NEW), {}, "different classes.*--positive"),
        (make_table(np.arange(2000) % 3), {"metric": "roc_auc"}, "has 3 classes.*--positive"),
    ],
)
def test_invalid_input_is_rejected_with_a_fix(frame, options, message):
    with pytest.raises(BadInput, match=message):
        run_compare(frame, **options)


@pytest.fixture(scope="module")
def electricity(public_data):
    """The last 20% of rows, where trees are 10.4 points more accurate than logistic regression."""
    rows = pl.read_csv(public_data / "electricity/electricity.csv.gz", infer_schema_length=None)
    x, y, cut = rows.drop("timestamp", "class").to_numpy(), rows["class"].to_numpy(), 36_249
    models = (
        make_pipeline(StandardScaler(), LogisticRegression()),
        HistGradientBoostingClassifier(random_state=0),
    )
    old, new = (model.fit(x[:cut], y[:cut]).predict(x[cut:]) == "UP" for model in models)
    return y[cut:] == "UP", old, new


@pytest.mark.parametrize("sequential", [False, True])
def test_gain_of_ten_points_is_detected_in_4000_rows(electricity, sequential):
    frame = make_table(*electricity, minutes=30)
    windows = (frame.slice(start, 4000) for start in range(0, len(frame) - 4000, 48))
    detected = [run_compare(rows, sequential=sequential)["verdict"] == "better" for rows in windows]
    assert np.mean(detected) >= 0.9


def test_regression_of_four_points_is_detected_within_days(electricity):
    (y, _, trees), rng = electricity, np.random.default_rng(0)
    flipped = (trees == y) & (rng.random(len(y)) < 0.0409 / np.mean(trees == y))
    frame = make_table(y, trees, trees ^ flipped, minutes=30)

    def count_rows_to_reject(start):
        prefixes = (frame.slice(start, rows) for rows in range(48, 2000, 48))
        return next(
            len(rows)
            for rows in prefixes
            if run_compare(rows, sequential=True)["verdict"] == "worse"
        )

    assert np.median([count_rows_to_reject(start) for start in rng.integers(7000, size=20)]) <= 450


@pytest.mark.parametrize(("days", "max_rate"), [(1, 0.06), (7, 0.08)])
def test_false_promotion_rate_is_bounded_for_swapped_predictions(electricity, days, max_rate):
    rng, promoted = np.random.default_rng(0), []
    for start in rng.integers(7000, size=150):
        y, old, new = (column[start : start + 2000] for column in electricity)
        swap = (rng.random(42) < 0.5)[np.arange(2000) // (48 * days)]
        frame = make_table(y, np.where(swap, new, old), np.where(swap, old, new), minutes=30)
        promoted.append(
            [
                run_compare(frame, sequential=sequential)["verdict"] == "better"
                for sequential in (0, 1)
            ]
        )
    assert np.mean(promoted, axis=0).max() <= max_rate
