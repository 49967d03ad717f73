"""`nightly`: the steps of the nightly job, each in its own transaction."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from knownby import clock
from knownby.commands.alerts import send_alerts
from knownby.commands.context import CommandContext, SharedResources, share_resources
from knownby.commands.lifecycle import describe_lifecycle, take_next_action
from knownby.commands.monitor import monitor_service
from knownby.commands.score import score_rows
from knownby.findings import Finding
from knownby.report import views
from knownby.report.views.nightly import build_nightly_document
from knownby.result import Result
from knownby.results.nightly import ActionTaken, NightlyResult
from knownby.results.service import ScoreResult
from knownby.runner import CommandRunner, Timestamp
from knownby.status import publish_status
from knownby.store.registry import get_champion


def run_nightly(runner: CommandRunner, out: Path | None, as_of: Timestamp) -> Result:
    """Run every step, whether or not an earlier one failed. All share one reading of the tables."""
    with share_resources() as shared:
        return _run_steps(replace(runner, now=clock.get_wall_clock()), out, as_of, shared)


def _run_steps(
    runner: CommandRunner, out: Path | None, as_of: Timestamp, shared: SharedResources
) -> Result:
    findings: list[Finding] = []
    local = replace(runner, cluster=None)  # A dead cluster must not stop the alert about it.
    champion = local.run(lambda context: get_champion(context.store).id, as_of)

    def run_step[T](name: str, step: Callable[[], T]) -> T | None:
        try:
            return step()
        except Exception as error:
            if os.environ.get("KNOWNBY_DEBUG"):
                raise
            findings.append(Finding("step", "fail", name, f"{name} failed. {error}"))
            return None

    command = partial(score_rows, file=None, out=out, catch_up=True)
    scored = run_step(
        "score",
        partial(runner.run_to_result, command, views.build_score_document, as_of, "night", shared),
    )
    page = views.build_monitor_document, as_of, "monitor", shared
    monitored = run_step("monitor", partial(runner.run_to_result, monitor_service, *page))
    actions: list[ActionTaken] = []
    advance = partial(runner.run, take_next_action, as_of, shared)
    while (taken := run_step("lifecycle", advance)) is not None:
        actions += taken
    outcome, rejected = local.run(partial(describe_lifecycle, actions=actions), as_of)

    score = scored.value if scored else ScoreResult(champion, 0, 0, False, None, [], None, [])
    monitor = monitored.value if monitored else None
    findings += _merge_findings(score.findings, monitor.findings if monitor else [])
    findings += rejected
    alert = partial(send_alerts, failures=[f for f in findings if f.status == "fail"])
    findings.extend(run_step("alerts", partial(local.run, alert, as_of)) or ())
    publish = partial(publish_status, monitor=monitor, findings=findings)
    status_page = run_step("status", partial(local.run, publish, as_of, shared))

    def build_result(context: CommandContext) -> NightlyResult:
        ok = score.ok is not False and all(finding.status != "fail" for finding in findings)
        return NightlyResult(replace(score, findings=findings, ok=ok), outcome, status_page)

    return local.run_to_result(build_result, build_nightly_document, as_of)


def _merge_findings(scored: list[Finding], monitored: list[Finding]) -> list[Finding]:
    """Add the problems that `monitor` found, unless `score` reports the same."""
    reported = {(finding.code, finding.column, finding.status) for finding in scored}
    problems = (finding for finding in monitored if finding.status in {"warn", "fail"})
    return [*scored, *(f for f in problems if (f.code, f.column, f.status) not in reported)]
