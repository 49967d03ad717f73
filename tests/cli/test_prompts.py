import io
import tomllib
from datetime import date, timedelta

import pytest

from knownby import Project
from knownby.cli import main
from knownby.cli.prompts import run_init
from knownby.errors import AmbiguousTask

OPTIONS = {"file": "a.csv", "time": ["t"], "target": "y", "delay": "1d"}


@pytest.fixture
def call_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = [date(2024, 1, 1) + timedelta(days=n) for n in range(60)]
    lines = [f"{day:%y/%m/%d,%Y,%b,%d},{n % 10}" for n, day in enumerate(days)]
    (tmp_path / "a.csv").write_text("\n".join(["t,year,month,day,y", *lines]))
    return lambda options: main(f"init a.csv --target y --delay 1d {options}".split())


def test_an_error_names_the_option_and_the_option_is_written(call_init, tmp_path, capsys):
    assert call_init("--time t --task regression") == 2
    assert "Set --time-format, such as" in capsys.readouterr().err
    assert call_init("--time t --task regression --time-format %y/%m/%d") == 0
    spec = tomllib.loads((tmp_path / "knownby.toml").read_text())
    assert (spec["rows"]["time_format"], spec["target"]["task"]) == ("%y/%m/%d", "regression")


def test_time_may_be_three_columns(call_init, tmp_path):
    assert call_init("--time year --time month --time day --task multiclass") == 0
    spec = tomllib.loads((tmp_path / "knownby.toml").read_text())
    assert spec["rows"]["time"] == ["year", "month", "day"]


def require_task(**options):
    if "task" not in options:
        raise AmbiguousTask("The labels are ambiguous.")
    return options["task"]


@pytest.mark.parametrize(("reply", "task"), [("classes", "multiclass"), ("A", "regression")])
def test_init_prompts_for_an_ambiguous_task(monkeypatch, reply, task):
    terminal = io.StringIO(f"{reply}\n")
    monkeypatch.setattr("sys.stdin", terminal)
    with pytest.raises(AmbiguousTask):
        run_init(require_task, OPTIONS)
    terminal.isatty = lambda: True
    assert run_init(require_task, OPTIONS) == task


FORECAST = "init a.csv --time month --target y --entity store --horizon 2"


def write_sales(directory, months):
    lines = [
        f"2023-{month:02},{store},{item},{month % 2},"
        + ("," if month > 10 else f"{month},{month % 3 + 1}")
        for month in months
        for store in "ab"
        for item in "xy"
    ]
    (directory / "a.csv").write_text("\n".join(["month,store,item,on sale,visitors,y", *lines]))


def test_a_forecast_marks_the_columns_of_future_rows_as_planned(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_sales(tmp_path, range(1, 13))
    assert main(FORECAST.split()) == 2
    assert "List the columns of a series in --entity" in capsys.readouterr().err
    assert main(f"{FORECAST} --entity item".split()) == 0
    text = (tmp_path / "knownby.toml").read_text()
    spec = tomllib.loads(text)
    assert spec["rows"]["entity"] == ["store", "item"]
    assert (spec["target"], spec["forecast"]) == ({"column": "y"}, {"horizon": 2})
    assert spec["columns"] == {"on sale": {"planned": True}}
    assert "# visitors.planned = true" in text


def test_a_forecast_prompts_for_absent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_sales(tmp_path, [1, 2, 3, 6, 7, 10])
    terminal = io.StringIO("Zero\n")
    monkeypatch.setattr("sys.stdin", terminal)
    assert main(f"{FORECAST} --entity item".split()) == 2
    assert "--absent zero" in capsys.readouterr().err
    terminal.isatty = lambda: True
    assert main(f"{FORECAST} --entity item".split()) == 0
    assert tomllib.loads((tmp_path / "knownby.toml").read_text())["rows"]["absent"] == "zero"


def test_a_forecast_of_year_and_month_columns_with_text_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = "init a.csv --time year --time month --target y --horizon 1"
    lines = [f"{2020 + n // 12},{n % 12 + 1},{'closed' if n == 5 else n}" for n in range(30)]
    (tmp_path / "a.csv").write_text("year,month,y\n2020,1,\n2020,2,")
    assert main(command.split()) == 2
    assert "'y' is empty in every row" in capsys.readouterr().err
    (tmp_path / "a.csv").write_text("\n".join(["year,month,y", *lines]))
    assert main(command.split()) == 2
    assert "list it in --missing" in capsys.readouterr().err
    assert main(f"{command} --missing closed".split()) == 0
    assert Project().features().table.columns[:3] == ["origin", "period", "step"]
