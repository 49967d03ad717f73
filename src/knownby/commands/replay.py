"""`replay`: compare retraining policies on the project's own history."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import polars as pl

from knownby import clock
from knownby.commands.context import CommandContext
from knownby.data.columns import CORRECTED, KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.data.duration_units import refuse_minutes
from knownby.data.labels import compute_labels, learn_target
from knownby.durations import format_timestamp, parse_duration
from knownby.errors import BadInput
from knownby.execution.progress import track
from knownby.findings import Finding
from knownby.io.calendar import shift_times
from knownby.io.timestamps import parse_timestamp
from knownby.results.simulation import DelayOutcome, PolicyScore, ReplayResult
from knownby.serialization import JsonObject
from knownby.serving import diagnostics
from knownby.serving.simulation import Simulation, start_simulation
from knownby.spec.overrides import set_values
from knownby.spec.parsing import parse_spec
from knownby.spec.schema import RetrainSpec
from knownby.store.events import Recommendation, ReplayEvent
from knownby.training.holdout import filter_visible
from knownby.training.summary import score_over_time

DEFAULT_POLICIES = ("never", "every:28d", "every:7d")
MAX_FITS = 5000


def replay_history(
    context: CommandContext,
    start: float | str | date,
    names: Sequence[str],
    delays: Sequence[str | None],
    *,
    gate: bool,
    window: str | None,
) -> ReplayResult:
    policies = {name: _parse_policy(name) for name in names or DEFAULT_POLICIES}
    data = filter_visible(context.store, context.load_dataset())
    first, length = _parse_start(start, data), parse_duration(window) if window else None
    options = [("--label-delay", delay) for delay in delays] + [("--window", window)]
    refuse_minutes(data.time, [*options, *(("--policy", p.every) for p in policies.values())])
    for name, policy in policies.items():
        if policy.every and (count := (data.time[-1] - first) // policy.every) > MAX_FITS:
            raise BadInput(
                f"{name} would take {count:,} fits, and the limit is {MAX_FITS:,}.",
                "Retrain less often.",
            )
    scores, outcomes, findings = [], [], []
    for delay in delays or [None]:
        delayed = _delay_labels(context.resolved.document, data, delay) if delay else data
        simulation = start_simulation(delayed, first, length, context.executor, gate=gate)
        if not len(simulation.cutoffs):
            raise BadInput(
                f"No row from {format_timestamp(first)} on has a mature label.",
                "Start earlier with --from.",
            )
        outcome, policy_scores, found = _compare_policies(simulation, policies, delay, window)
        outcomes.append(outcome)
        scores += policy_scores
        findings += found
    runs = [Recommendation(outcome.delay, outcome.recommended) for outcome in outcomes]
    context.store.append_if_changed(ReplayEvent(runs, list(policies), gate, as_of=data.as_of))
    subject = (
        simulation.evaluation.metric.name,
        simulation.plan.config.title,
        format_timestamp(first),
    )
    return ReplayResult(*subject, gate, window, scores, outcomes, runs[0].recommended, findings)


def _compare_policies(
    simulation: Simulation, policies: dict[str, RetrainSpec], delay: str | None, window: str | None
) -> tuple[DelayOutcome, list[PolicyScore], list[Finding]]:
    evaluation, baselines = simulation.evaluation, simulation.baselines
    simulation.fit_models(
        t for spec in policies.values() for t in simulation.list_scheduled_times(spec)
    )
    histories = {
        name: simulation.run_policy(policies[name])
        for name in track(policies, "Replaying", len(policies))
    }
    first = simulation.predict(simulation.start, np.arange(len(evaluation.y)))
    predicted = {"never": first} | {
        name: simulation.predict_served(h) for name, h in histories.items()
    }
    baseline = max(baselines, key=lambda name: evaluation.compute_signed_score(baselines[name]))
    scores = [
        PolicyScore(
            name=name,
            score=evaluation.score(predicted[name]),
            retrains=len(history.fits),
            promotions=len(history.promotions) - 1 - history.rollback_count,
            rollbacks=history.rollback_count,
            retrained_at=list(map(format_timestamp, history.fits)),
            against_first=evaluation.compare(predicted[name], first),
            against_baseline=evaluation.compare(predicted[name], baselines[baseline]),
            delay=delay,
            by_step=evaluation.score_by_step(predicted[name]),
        )
        for name, history in histories.items()
    ]
    best = max(predicted, key=lambda name: evaluation.compute_signed_score(predicted[name]))
    tied = [
        name
        for name, p in predicted.items()
        if evaluation.compare(p, predicted[best]).verdict != "worse"
    ]
    cheapest = min(tied, key=lambda name: len(histories[name].fits) if name in histories else 0)
    misleading_days, late = diagnostics.find_misleading_days(simulation, predicted[cheapest])
    outcome = DelayOutcome(
        rows=len(evaluation.y),
        first_model=evaluation.score(first),
        baseline=baseline,
        baseline_score=evaluation.score(baselines[baseline]),
        best=best,
        recommended=cheapest,
        over_time=score_over_time(evaluation, predicted | {baseline: baselines[baseline]}),
        misleading_days=misleading_days,
        delay=delay,
        lines=_format_policy(cheapest, window),
    )
    findings = [
        finding
        for name, history in histories.items()
        for finding in diagnostics.check_drop_reference(
            simulation, name, policies[name].drop, history
        )
    ]
    findings += (
        diagnostics.check_time_proxies(simulation, best, histories[best])
        if best in histories
        else ()
    )
    return outcome, scores, [*findings, *late]


def _parse_policy(name: str) -> RetrainSpec:
    kind, _, value = name.partition(":")
    with suppress(ValueError):
        if name == "never" or (kind in {"every", "floor", "drop"} and value):
            return RetrainSpec.model_validate({kind: value} if value else {})
    raise BadInput(
        f"--policy '{name}' is not a policy.", "Write never, every:7d, floor:0.70 or drop:0.05."
    )


def _format_policy(name: str, window: str | None) -> list[str]:
    kind, _, value = name.partition(":")
    if not value:
        return []
    lines = ["[retrain]", f'every = "{value}"' if kind == "every" else f"{kind} = {float(value)}"]
    return [*lines, f'window = "{window}"'] if window else lines


def _parse_start(start: float | str | date, data: Dataset) -> int:
    try:
        fraction = float(str(start))
    except ValueError:
        return parse_timestamp(
            start if isinstance(start, date) else str(start),
            data.spec.rows.timezone,
            argument_name="--from",
        )
    if not 0 < fraction < 1:
        raise BadInput(
            f"--from is {start}.", "Give a fraction of the rows, such as 0.5, or a date."
        )
    return clock.find_split_time(data.time, 1 - fraction)


def _delay_labels(document: JsonObject, data: Dataset, delay: str) -> Dataset:
    """Return the mature rows of `data` as if their labels had taken `delay`.

    Only the arrivals move. Reading the tables again would show what came during the sealed test.
    """
    source, length = data.spec.target.source, parse_duration(delay)
    for table in [("target",), *([("sources", source)] if source else [])]:
        document = set_values(document, [((*table, "known_at"), None), ((*table, "delay"), delay)])
    records, sources = data.records, dict(data.sources)
    if source:
        sources[source] = sources[source].transform(partial(_delay_events, length, data.zone))
    else:
        time = records[TIME].to_numpy()
        arrivals = clock.compute_arrival(time, shift_times(time, length, data.zone))
        records = records.with_columns(pl.Series(KNOWN, arrivals))
    last_mature = int(data.time[compute_labels(data, learn_target(data)).mature].max(initial=0))
    spec = parse_spec(document, "--label-delay")
    as_of = int(clock.compute_reported_time(np.array([data.as_of]), length, data.zone)[0])
    delayed = replace(data, spec=spec, records=records, sources=sources, as_of=as_of)
    return delayed.filter_as_of(as_of, last_mature + clock.INSTANT)


def _delay_events(delay: int, zone: str, events: pl.DataFrame) -> pl.DataFrame:
    if CORRECTED in events.columns:
        events = events.filter(pl.col(CORRECTED) == clock.NEVER)
    return events.with_columns(pl.Series(KNOWN, shift_times(events[TIME].to_numpy(), delay, zone)))
