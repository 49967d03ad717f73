from pathlib import Path

from simulated import (
    JOBS,
    launch_model,
    make_jobs,
    make_project,
)


def test_report_shows_evidence_or_the_command_that_produces_it(tmp_path):
    project = make_project(tmp_path, JOBS, make_jobs())
    empty = project.report(dossier=True)
    assert [item["evidence"] for item in empty.checklist] == [None] * 9
    assert all("Gap" in Path(page).read_text() for page in empty.documents)
    launch_model(project).verify()
    report = project.report(dossier=True)
    missing = {item["command"].split()[1] for item in report.checklist if not item["evidence"]}
    assert missing == {"repeat", "stage", "replay", "drill", "monitor"}
    card = Path(report.documents[4]).with_suffix(".md").read_text()
    assert f"{project.final().score:.4f}" in card
    assert "Run `knownby explain`" in card
