import traceback

import pytest
from simulated import JOBS, make_jobs, merge_spec, run_cli, write_project

from knownby import BadInput, Project
from knownby.passwords import redact_errors
from knownby.spec.parsing import parse_spec

URL = "postgresql://me:hunter2@127.0.0.1:1/db"


@pytest.mark.parametrize(
    "tables",
    [
        {"queue": {"url": "postgresql://me@server:hunter2@127.0.0.1/db"}},
        {"queue": {"url": "postgresql://me:my hunter2@127.0.0.1/db"}},
        {"queue": {"url": "me:hunter2@127.0.0.1/db"}},
        {"queue": {"url": "host=127.0.0.1 password = hunter2"}},
        {"queue": {"url": "Server=127.0.0.1;PWD=hunter2"}},
        {"queue": {"url": [URL]}},
        {"queue": {"url": "${DB}", "table": "password='hunter2' host=127.0.0.1"}},
        {"rows": {"path": URL}},
        {"rows": {"url": "${DB}", "query": "FROM dblink('host=x sslmode=allow password=hunter2')"}},
        {"columns": {URL: {"use": False}}},
        {"columns": {"size": {"owner": "See postgresql://127.0.0.1/db?password=hunter2"}}},
    ],
)
def test_a_password_in_any_string_is_rejected(tables):
    with pytest.raises(BadInput, match="holds a password") as raised:
        parse_spec(merge_spec(JOBS, **tables))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me@server:${PW}@127.0.0.1:5432/db",
        "postgresql://127.0.0.1:5432/db?user=me@server&password=${PW}",
        "sqlite:///C:/me@home/queue.db",
    ],
)
def test_variables_and_sql_comparisons_are_not_passwords(url):
    baselines = {"today": "user = 'a@b' and pwd = 1 and password = 'reset'"}
    parsed = parse_spec(merge_spec(JOBS, queue={"url": url}, baselines=baselines))
    assert (parsed.queue.url, parsed.baselines) == (url, baselines)


@pytest.mark.parametrize(
    "line",
    [f"url = {URL}", f"url = postgresql://me:hunter2{'x' * 90}@h", "password = my hunter2"],
)
def test_a_syntax_error_quotes_its_line_without_the_password(line, tmp_path):
    (tmp_path / "knownby.toml").write_text(f"[rows]\n{line}\n")
    with pytest.raises(BadInput, match=r"line 2.*\*\*\*") as raised:
        Project(tmp_path / "knownby.toml").run()
    assert "hunter2" not in repr(raised.value) + raised.value.cause + raised.value.fix
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    "arguments",
    [
        ["try", f"queue.url={URL}"],
        ["try", URL],
        ["run", "--cluster", "tcp://me:hunter2@127.0.0.1:1"],
        ["run", f"--url={URL}"],
        ["run", "--as-of", URL],
        ["init", URL, "--time", "at", "--target", "late", "--delay", "1d"],
    ],
)
def test_a_password_in_an_argument_is_neither_printed_nor_stored(arguments, tmp_path):
    result = run_cli(*arguments, "--spec", write_project(tmp_path, JOBS, make_jobs(60)), "--json")
    assert result.exit_code == 2
    assert "hunter2" not in result.stdout + result.stderr
    assert not (tmp_path / ".knownby").exists()


def test_chained_exceptions_are_redacted():
    with pytest.raises(BadInput) as raised, redact_errors():
        raise BadInput(f"No {URL}.", "Retry.") from OSError(URL)
    assert str(raised.value) == "No postgresql://me:***@127.0.0.1:1/db. Retry."
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
