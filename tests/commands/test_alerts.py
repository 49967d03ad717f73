"""Alerts, received by a loopback HTTP server."""

import json
import logging
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from simulated import JOBS, get_day, launch_model, make_jobs, make_project, read_files, run_cli

from knownby import BadInput
from knownby.commands.alerts import send_alerts
from knownby.findings import Finding

TOKEN = "s3cretT0ken"
STALE = Finding("stale", "fail", "alarms", "Its newest record is 3 days old.")


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_refused = self.path in self.server.refused_paths
        if not is_refused:
            self.server.messages.append({"path": self.path, **message})
        self.send_response(500 if is_refused else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.messages, server.refused_paths = [], set()
        server.url = f"json://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def create_project(directory, *urls):
    return make_project(directory, JOBS, make_jobs(600), alerts={"urls": urls}, split={"folds": 2})


def report_failures(project, day, *failures):
    return project._runner.run(partial(send_alerts, failures=list(failures)), get_day(day))


def test_each_cause_is_announced_once_and_so_is_its_recovery(tmp_path, server):
    project = create_project(tmp_path, server.url)
    report_failures(project, 0)
    report_failures(project, 1, STALE)
    report_failures(project, 2, Finding("stale", "fail", "alarms", "It is 4 days old."))
    report_failures(project, 3, Finding("step", "fail", "score", "<b>:smile: C:\\new</b>"))
    report_failures(project, 4, STALE)
    report_failures(project, 5)
    report_failures(project, 6)
    assert [(message["type"], message["message"]) for message in server.messages] == [
        ("failure", "Failed on 2024-01-02: stale (alarms). Its newest record is 3 days old."),
        ("failure", "Failed on 2024-01-04: step (score). <b>:smile: C:\\new</b>"),
        ("success", "Recovered on 2024-01-05: step (score)."),
        ("success", "Recovered on 2024-01-06: stale (alarms)."),
    ]


def test_unsent_alert_fails_and_is_retried_only_for_its_url(tmp_path, server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HOOK", TOKEN)
    project = create_project(tmp_path, f"{server.url}/first", f"{server.url}/${{HOOK}}")
    server.refused_paths = {f"/{TOKEN}"}
    (problem,) = report_failures(project, 1, STALE)
    assert (problem.code, problem.status, problem.column) == ("alert", "fail", "url 2")
    server.refused_paths = set()
    assert report_failures(project, 2, STALE) == report_failures(project, 3, STALE) == []
    assert [message["path"] for message in server.messages] == ["/first", f"/{TOKEN}"]
    assert server.messages[0]["message"] == server.messages[1]["message"]
    assert TOKEN not in problem.message + caplog.text


@pytest.mark.parametrize(
    ("url", "expected"), [(f"unknown://{TOKEN}", "does not accept"), ("${UNSET}", "Set UNSET")]
)
def test_unusable_url_is_a_failure_without_the_url(tmp_path, url, expected):
    (problem,) = report_failures(create_project(tmp_path, url), 1, STALE)
    assert expected in problem.message
    assert TOKEN not in problem.message


def test_champion_changes_are_announced_and_no_url_is_stored(tmp_path, server):
    project = launch_model(create_project(tmp_path, f"{server.url}/{TOKEN}"), get_day(40))
    report_failures(project, 40)
    project.promote(project.retrain(as_of=get_day(45)).model, override="Newer.", as_of=get_day(45))
    project.rollback(as_of=get_day(46))
    report_failures(project, 46)
    report_failures(project, 47)
    (message,) = server.messages
    assert message["message"].splitlines() == [
        "New champion on 2024-02-15: M02 replaces M01. Newer.",
        "New champion on 2024-02-16: M01 replaces M02. It is a rollback.",
    ]
    assert TOKEN not in json.dumps(project.report(dossier=True).to_dict())
    assert not any(TOKEN.encode() in content for content in read_files(project.store).values())


def test_spec_errors_do_not_quote_a_url(tmp_path):
    (spec := tmp_path / "knownby.toml").write_text(f'[alerts]\nurls = ["json://host/{TOKEN}" 1]')
    outcome = run_cli("nightly", "--spec", spec)
    assert (outcome.exit_code, TOKEN in outcome.stderr) == (2, False)
    with pytest.raises(BadInput) as raised:
        create_project(tmp_path, [f"json://host/{TOKEN}"])
    assert TOKEN not in str(raised.value)


def test_nightly_alerts_and_writes_the_status_page_when_the_table_is_unreadable(tmp_path, server):
    project = launch_model(create_project(tmp_path, server.url), get_day(40))
    rows = make_jobs(600).drop("at")
    broken = make_project(tmp_path, JOBS, rows, alerts={"urls": server.url}, split={"folds": 2})
    assert not any(broken.nightly(as_of=get_day(day)).ok for day in (41, 42))
    assert "score failed" in (project.store / "reports/index.html").read_text()
    assert project.nightly(as_of=get_day(43)).ok
    assert [message["type"] for message in server.messages] == ["failure", "success"]
