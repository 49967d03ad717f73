"""Nine things that a model in service should be able to show, each from the ledger or missing."""

import math

from knownby.durations import format_timestamp
from knownby.results.development import ScoreReport
from knownby.results.report import ChecklistItem
from knownby.serving.prediction_log import list_batches
from knownby.store import events
from knownby.store.transaction import Store


def build_checklist(store: Store, scores: ScoreReport | None) -> list[ChecklistItem]:
    """`scores` are those of `final`, or else of `run`."""
    replay, drill = store.find_last(events.ReplayEvent), store.find_last(events.DrillEvent)
    policy = faults = None
    if replay:
        policy = (
            f"A replay of {', '.join(replay.policies)} recommends {replay.runs[0].recommended}."
        )
    if drill:
        faults = f"The checks caught {drill.caught} of {drill.faults} faults in {drill.model}."
    items = [
        ("baseline", _describe_baseline(scores) if scores else None, "run"),
        ("repeatability", _describe_repeatability(store), "repeat"),
        ("test opened once", _describe_test(store), "final"),
        ("gate", _describe_gate(store), "promote"),
        ("shadow", _describe_shadow(store), "stage"),
        ("retraining policy", policy, "replay"),
        ("stale pieces", faults, "drill"),
        ("lineage and rollback", _describe_lineage(store), "verify"),
        ("label delay", _describe_label_delay(store), "monitor"),
    ]
    return [
        ChecklistItem(item, text, None if text else f"knownby {name}") for item, text, name in items
    ]


def _describe_baseline(scores: ScoreReport) -> str:
    if math.isnan(scores.score):
        return f"{scores.metric} is not defined on the test."
    reference = f"{scores.baselines[scores.baseline]:.4g} for {scores.baseline}"
    return f"{scores.metric} {scores.score:.4g} against {reference}: {scores.summary.gain.verdict}."


def _describe_repeatability(store: Store) -> str | None:
    if not (event := store.find_last(events.RepeatEvent)):
        return None
    stability = event.stability
    twice = f"Two fits gave {'the same' if stability.identical else 'different'} predictions"
    seeds = (
        f"; {len(stability.seeds)} seeds scored {stability.lowest:.4g} to {stability.highest:.4g}"
    )
    return f"{twice}{'' if math.isnan(stability.lowest) else seeds}."


def _describe_test(store: Store) -> str | None:
    if not (
        rounds := [event.round for event in store.list_events(events.FinalEvent) if event.sealed]
    ):
        return None
    count, experiments = rounds.count(rounds[-1]), store.list_events(events.ExperimentEvent)
    settings = sum(event.settings_tried for event in store.list_events(events.RunEvent))
    opened = "once" if count == 1 else f"{count} times"
    return f"Opened {opened}; experiments: {len(experiments)}; settings tried: {settings}."


def _describe_gate(store: Store) -> str | None:
    decided: list[events.PromoteEvent | events.UnstageEvent] = store.list_events(
        events.PromoteEvent, events.UnstageEvent
    )
    texts = []
    for event in decided[-5:]:
        is_overridden = isinstance(event, events.PromoteEvent) and event.promotion.override
        texts.append(
            f"{event.model} {event.decision.verdict}{', overridden' if is_overridden else ''}"
        )
    return f"Decisions: {'; '.join(texts)}." if texts else None


def _describe_shadow(store: Store) -> str | None:
    if not (batches := [batch for batch in list_batches(store) if batch.stage]):
        return None
    model = next(
        e.model for e in store.list_events(events.StageEvent) if e.number == batches[-1].stage
    )
    counts = [batch.rows for batch in batches if batch.stage == batches[-1].stage]
    return f"{model} scored {sum(counts):,} live rows; batches: {len(counts)}."


def _describe_lineage(store: Store) -> str | None:
    texts = []
    if verify := store.find_last(events.VerifyEvent):
        texts.append(
            f"{verify.model} {'matched' if verify.ok else 'did not match'} its fingerprints."
        )
    if rollback := store.find_last(events.RollbackEvent):
        day = format_timestamp(rollback.as_of)[:10]
        texts.append(f"A rollback to {rollback.model} was verified on {day}.")
    return " ".join(texts) or None


def _describe_label_delay(store: Store) -> str | None:
    event = store.find_last(events.MonitorEvent)
    if not (event and event.labels_through):
        return None
    day, through = format_timestamp(event.as_of)[:10], event.labels_through[:10]
    return f"On {day}, mature labels reached {through}: {event.labels_age_days:g} days old."
