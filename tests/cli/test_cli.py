import inspect
import io
import json
import subprocess
import sys

import polars as pl
import pytest
from simulated import JOBS, make_jobs, read_files, run_cli, run_process, write_project

import knownby
from knownby import Project
from knownby.cli.arguments import COMMANDS
from knownby.report.steps import to_python_call


def test_two_commands_lead_from_a_file_to_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_jobs().write_csv("jobs.csv")
    init_result = run_cli(
        "init",
        "jobs.csv",
        "--time",
        "at",
        "--target",
        "late",
        "--known-at",
        "closed",
        "--id",
        "job",
    )
    assert init_result.stdout.endswith("Next: knownby audit\n")
    assert 'positive = "late" #' in (tmp_path / "knownby.toml").read_text()
    run_result = run_cli("run")
    assert run_result.stdout.startswith("Better: ")
    assert (tmp_path / ".knownby/reports/run.html").exists()
    assert json.loads(run_cli("run", "--json").stdout) == Project().run().to_dict()


def test_the_next_step_stays_in_the_same_project_at_the_same_time(tmp_path):
    spec = write_project(tmp_path / "my depot", JOBS, make_jobs())
    spec_option = f"--spec '{spec}'"
    run_result = run_cli("run", "--spec", spec, "--as-of", "2024-03-20 12:00")
    assert run_result.stdout.endswith(
        f"Next: knownby final {spec_option} --as-of '2024-03-20 12:00'\n"
    )
    log_result = run_cli("log", "--spec", spec)
    assert log_result.stdout.endswith(
        f"try KEY=VALUE {spec_option}, or knownby final {spec_option}\n"
    )


def test_the_next_step_is_a_call_in_python(tmp_path):
    project = Project(write_project(tmp_path, JOBS, make_jobs()))
    assert repr(project.run()).endswith("Next: project.final()\n")
    assert "project.final()" in project.explain(seeds=2)._repr_html_()
    project.final()
    project.promote()
    project.retrain(force=True)
    assert repr(project.promote()).endswith('Next: project.stage("M02")\n')
    assert to_python_call("knownby retrain --force") == "project.retrain(force=True)"


def test_init_keeps_an_existing_spec_and_needs_a_label_arrival(tmp_path):
    spec = write_project(tmp_path, JOBS, make_jobs())
    before, arguments = (
        spec.read_text(),
        (tmp_path / "rows.csv", "--spec", spec, "--time", "at", "--target", "late"),
    )
    assert "--known-at or --delay is missing" in run_cli("init", *arguments).stderr
    assert "already exists" in run_cli("init", *arguments, "--delay", "1d").stderr
    assert spec.read_text() == before


def test_init_prompts_for_missing_options_on_a_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("at\nlate\n2d\n"))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    make_jobs().write_csv("jobs.csv")
    assert run_cli("init", "jobs.csv").exit_code == 0
    assert 'delay = "2d"' in (tmp_path / "knownby.toml").read_text()


BAD_INPUTS = {
    "empty file": (lambda rows: rows.clear().select(), {}, "empty"),
    "unknown key": (None, {"model": {"metrik": "mae"}}, "Did you mean 'metric'"),
    "unknown column": (None, {"columns": {"sise": {"use": False}}}, "Did you mean 'size'"),
    "bad time": (
        lambda rows: rows.with_columns(
            pl.col("at").cast(pl.String).replace("2024-01-01 04:00:00.000000", "soon")
        ),
        {},
        "soon",
    ),
    "one class": (lambda rows: rows.with_columns(late=pl.lit("late")), {}, "one class"),
    "too few rows": (lambda rows: rows.head(12), {}, "Too few rows"),
    "late column in SQL": (None, {"baselines": {"cheat": "late = 'late'"}}, "not known at"),
}


@pytest.mark.parametrize("case", BAD_INPUTS)
def test_bad_input_exits_2_with_its_cause_and_leaves_the_store_as_it_was(tmp_path, case):
    corrupt, tables, cause = BAD_INPUTS[case]
    store = tmp_path / "store"
    Project(write_project(tmp_path, JOBS, make_jobs(200)), store=store).audit()
    before = read_files(store)
    spec = write_project(tmp_path, JOBS, (corrupt or pl.DataFrame.clone)(make_jobs(200)), **tables)
    result = run_cli("run", "--spec", spec, "--store", store, "--json")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert cause in json.loads(result.stdout)["error"]
    assert read_files(store) == before


def test_an_unexpected_exception_shows_no_traceback(tmp_path, monkeypatch):
    monkeypatch.delenv("KNOWNBY_DEBUG", raising=False)
    monkeypatch.setattr(Project, "log", lambda *_: 1 / 0)
    result = run_cli("log", "--store", tmp_path)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "ZeroDivisionError" in result.stderr


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"demo", "init", "check", "compare"}))
def test_each_command_is_a_method_with_the_same_arguments(name):
    dests = {argument.dest for argument in COMMANDS[name].arguments}
    parameters = set(inspect.signature(getattr(Project, name)).parameters) - {"self", "policies"}
    assert dests - {"spec", "store", "cluster", "json"} == parameters


def test_a_mistyped_command_is_bad_input():
    result = run_cli("rn", "--json")
    assert result.exit_code == 2
    assert "maybe you meant 'run'" in json.loads(result.stdout)["error"]


@pytest.mark.parametrize("arguments", [["--help"], ["log"], ["models"]])
def test_read_only_commands_import_no_large_library(tmp_path, arguments):
    Project(write_project(tmp_path, JOBS, make_jobs(300))).final()
    command = [sys.executable, "-X", "importtime", "-m", "knownby", *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "polars", "pydantic", "jinja2", "sklearn"}


def test_check_and_compare_need_no_project(tmp_path):
    rows = make_jobs(2000).with_columns(
        good=1 / (1 + (-pl.col("size")).exp()), bad=1 / (1 + pl.col("noise").exp())
    )
    rows.write_csv(tmp_path / "rows.csv")
    rows.with_columns(pl.col("size") * 100).write_csv(tmp_path / "skewed.csv")
    assert not run_process(
        "check", tmp_path / "rows.csv", tmp_path / "skewed.csv", "--on", "job", status=1
    )["ok"]
    columns = {
        "time": "at",
        "label": "late",
        "champion": "bad",
        "challenger": "good",
        "metric": "roc_auc",
        "positive": "late",
    }
    compared = run_process(
        "compare", tmp_path / "rows.csv", *(f"--{k}={v}" for k, v in columns.items())
    )
    assert compared["verdict"] == knownby.compare(rows, **columns).verdict == "better"


def test_a_demo_runs_the_workflow_and_refuses_a_nonempty_directory(tmp_path):
    result = json.loads(run_cli("demo", "depot", "--folder", tmp_path / "demo", "--json").stdout)
    assert result["verdict"] == "better"
    assert [step["command"] for step in result["steps"]][-2:] == ["score", "monitor"]
    assert "nothing is broken" in result["steps"][-1]["said"]
    assert run_cli("demo", "depot", "--folder", tmp_path).exit_code == 2
