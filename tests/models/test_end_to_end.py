import sys

import numpy as np
import polars as pl
import pytest
from simulated import JOBS, make_jobs, make_project, run_cli, write_project


def test_integer_code_is_learned_unordered_and_can_be_declared_a_category(tmp_path):
    code = pl.Series("code", np.random.default_rng(1).integers(6, size=1200))
    is_late = (code % 2 + pl.col("noise") / 2) > 0.5
    label = pl.when(is_late).then(pl.lit("late")).otherwise(pl.lit("fine"))
    rows = make_jobs().with_columns(code, late=label).drop("noise")
    assert make_project(tmp_path, JOBS, rows).run().score > 0.8
    declared = make_project(tmp_path, JOBS, rows, columns={"code": {"kind": "category"}})
    assert declared.features().table["code"].dtype == pl.String


@pytest.mark.parametrize("estimator", ["forest", "lightgbm.LGBMClassifier"])
def test_missing_openmp_runtime_is_reported(estimator, tmp_path, monkeypatch):
    spec = write_project(tmp_path, JOBS, make_jobs(400), model={"estimator": estimator})
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    result = run_cli("run", "--spec", spec)
    assert result.exit_code == 1
    assert "apt install libgomp1" in result.stderr
