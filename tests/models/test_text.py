from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pydantic import TypeAdapter
from sklearn.feature_extraction.text import TfidfVectorizer
from texts import make_sentences

from knownby.data.labels import Target
from knownby.models import text
from knownby.models.families import Predictor, fit_predictor
from knownby.models.text import encode_training_text
from knownby.models.text_encoding import fit_text_encoder
from knownby.models.text_terms import compute_term_contributions, list_raising_terms
from knownby.models.training_set import TrainingSet
from knownby.results.model_config import ModelConfig

ADAPTER = TypeAdapter(Predictor)
CLASSES = {"binary": ("a", "b"), "multiclass": ("a", "b", "c"), "regression": ()}
BLEND = ModelConfig("blend", members=tuple(map(ModelConfig, ("linear", "forest", "boosting"))))
SCORE = "__text_0_score_0"


def make_training_set(task="binary", seed=0, row_count=300, **options):
    y = np.random.default_rng(seed).integers(len(CLASSES[task]) or 3, size=row_count) * 1.0
    table, time = make_sentences(y, seed + 100, **options).to_frame(), np.arange(row_count)
    target, metric = Target("y", task, CLASSES[task]), "log_loss" if CLASSES[task] else "rmse"
    rows = TrainingSet(table, y, np.ones(row_count), time, time + 5, target, metric, 0)
    return replace(rows, text_columns=("note",))


@pytest.fixture(autouse=True)
def clear_fit_cache():
    """Some tests patch constants, which are not in the cache's key."""
    text._FITS.values.clear()


@pytest.mark.parametrize(
    ("config", "task"),
    [
        *((BLEND, task) for task in CLASSES),
        (ModelConfig("sklearn.linear_model.Ridge"), "regression"),
    ],
)
def test_stored_predictor_learns_terms_and_ignores_the_batch(config, task):
    fitted, new = fit_predictor(config, make_training_set(task)), make_training_set(task, 1, 50)
    predicted = fitted.predict(new.table)
    labels = predicted.argmax(axis=1) if task == "multiclass" else predicted.round()
    assert np.mean(labels == new.y) > 0.95
    restored = ADAPTER.validate_json(ADAPTER.dump_json(fitted))
    np.testing.assert_array_equal(restored.predict(new.table), predicted)
    np.testing.assert_allclose(restored.predict(new.table[7:8]), predicted[7:8], rtol=1e-9)
    unusual = pl.DataFrame({"note": [None, "", "zzz", "failure " * 10_000]})
    assert np.isfinite(restored.predict(unusual)).all()


def test_encoding_equals_scikit_learn():
    column = make_training_set().table["note"]
    encoder, matrix = fit_text_encoder(column, 10_000)
    words = encoder.vocabularies[0].terms
    reference = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(column)
    assert set(words) == set(reference.vocabulary_)
    expected = reference.transform(column)[:, [reference.vocabulary_[word] for word in words]]
    for actual in (matrix, encoder.transform(column)):
        np.testing.assert_allclose(
            actual[:, : len(words)].toarray() * 2**0.5, expected.toarray(), atol=1e-3
        )


def test_training_score_uses_only_labels_known_before_the_row(monkeypatch):
    monkeypatch.setattr(text, "_ALPHAS", (1.0,))
    rows = make_training_set()
    # A block starts at row 165, when the labels of the 4 rows before it are still unknown.
    poisoned = replace(rows, y=np.where(rows.known_at > 165, 1 - rows.y, rows.y))
    clean, changed = (encode_training_text(r)[1].table[SCORE] for r in (rows, poisoned))
    assert clean[:210].equals(changed[:210])
    assert (clean[210:] != changed[210:]).all()


def test_sampled_fit_scores_every_row(monkeypatch):
    monkeypatch.setattr(text, "MAX_FIT_ROWS", 150)
    monkeypatch.setattr(text, "_BATCH_CHARACTERS", 1000)
    rows = make_training_set(seed=5, row_count=400)
    scores = encode_training_text(rows)[1].table[SCORE].to_numpy()
    assert np.mean((scores[200:] > 0) == rows.y[200:]) > 0.95


@pytest.mark.parametrize("values", [[None], [""], ["same"], ["one", None, ""]])
def test_column_without_information_leaves_the_other_text_usable(values):
    rows = make_training_set()
    other = pl.Series("other", values * (300 // len(values)), pl.String)
    rows = replace(rows, table=rows.table.with_columns(other), text_columns=("other", "note"))
    predicted = fit_predictor(ModelConfig("linear"), rows).predict(rows.table)
    np.testing.assert_array_equal(predicted.round(), rows.y)


def test_repeated_value_is_also_a_category():
    rows = make_training_set()
    # Both values have the same tokens, length and case.
    notes = pl.Series("note", ["a b  c", "a  b c"]).gather(rows.y.astype(int))
    fitted = fit_predictor(ModelConfig("linear"), replace(rows, table=notes.to_frame()))
    np.testing.assert_array_equal(fitted.predict(notes.to_frame()).round(), rows.y)


def test_new_host_name_is_scored_by_its_parts():
    rows, new = (make_training_set(seed=seed, separator=".") for seed in (0, 1))
    fitted = fit_predictor(ModelConfig("linear"), replace(rows, text_columns=()))
    np.testing.assert_array_equal(fitted.predict(new.table).round(), new.y)


def test_term_contributions_add_up_to_the_score():
    rows = make_training_set()
    (scorer,), _ = encode_training_text(rows)
    column = pl.Series(["Unclear bamon", "unclearly!", "routine routine", None])
    totals = [sum(row.values()) for row in compute_term_contributions(scorer, column)]
    np.testing.assert_allclose(
        np.add(totals, scorer.intercepts), scorer.compute_scores(column)[:, 0]
    )
    assert list_raising_terms(scorer, column, 1) == [["unclear"], ["unclearly"], [], []]


def test_text_without_spaces_is_explained_by_character_pairs():
    words = {"keywords": ("障故", "故障"), "fillers": list("的一是在有人这中大为"), "separator": ""}
    (scorer,), _ = encode_training_text(make_training_set(**words))
    assert list_raising_terms(scorer, pl.Series(["系统故障了"]), 1) == [["故障"]]
