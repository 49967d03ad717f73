"""`report`: collect what the ledger holds about the champion's plan, or else the newest."""

from knownby.commands.checklist import build_checklist
from knownby.commands.context import CommandContext
from knownby.commands.models import list_models
from knownby.durations import format_timestamp
from knownby.results.development import ExplainResult, FinalResult, ScoreReport
from knownby.results.report import FrozenPlan, ReportResult
from knownby.store.events import ExplainEvent, FinalEvent, MonitorEvent, PlanEvent, RunEvent
from knownby.store.experiments import find_current_experiment, measure_effort, read_log
from knownby.store.registry import get_model


def build_report(context: CommandContext) -> ReportResult:
    store, document = context.store, context.resolved.document
    registry, plans = list_models(store, context.as_of), store.list_events(PlanEvent)
    if registry.champion:
        plans = [plan for plan in plans if plan.id == get_model(store, registry.champion).plan]
    plan = plans[-1] if plans else None
    key = newest.key if (newest := plan or find_current_experiment(store)) else None

    def read_newest[T](cls: type[T], names: list[str]) -> T | None:
        return store.read_object(cls, names[-1]) if names else None

    run = read_newest(
        ScoreReport, [e.report_file for e in store.list_events(RunEvent) if e.key == key]
    )
    tests = [e.result_file for e in store.list_events(FinalEvent) if plan and e.plan == plan.id]
    final, monitored = read_newest(FinalResult, tests), store.find_last(MonitorEvent)
    scores, later = (
        final.scores if final else run,
        final.scores.score if final and final.sealed else None,
    )
    return ReportResult(
        registry=registry,
        log=read_log(store),
        checklist=build_checklist(store, scores),
        spec=plan.lineage.spec if plan else document,
        operating={name: document.get(name, {}) for name in ("retrain", "gate")},
        run=run,
        plan=FrozenPlan(plan.id, format_timestamp(plan.recorded_at), plan.plan) if plan else None,
        final=final,
        explain=read_newest(
            ExplainResult, [e.result_file for e in store.list_events(ExplainEvent) if e.key == key]
        ),
        search=measure_effort(store, run.metric, run.score, later) if run else None,
        labels_through=monitored.labels_through if monitored else None,
        findings=scores.findings if scores else [],
        documents=[],
    )
