"""Documents for `run`, `freeze` and `final`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from knownby.report.document import (
    Bar,
    Bars,
    Cell,
    Document,
    Lines,
    Pairs,
    Section,
    Span,
    Spans,
    Table,
    Text,
    Tone,
    format_number,
)
from knownby.report.views import common
from knownby.report.views.forecast import build_forecast_sections
from knownby.results.development import FinalResult, FreezeResult, RunResult, ScoreReport
from knownby.results.history import SearchEffort
from knownby.results.records import Plan, TimeSpan

_TONES: Mapping[str, Tone] = frozendict(better="good", tie="warn", worse="bad", wait="neutral")
VERDICT_VERBS = frozendict(better="beats", tie="ties with", worse="loses to")


def build_run_document(result: RunResult) -> Document:
    return _build_folds_document(result.scores, result.search, result.validation)


def build_final_document(result: FinalResult) -> Document:
    scores, rows = result.scores, result.scores.rows
    registration = f"Registered as {result.model}, trained on {rows.train:,} rows."
    if not result.sealed:
        folds = _build_folds_document(scores, result.search, None)
        lead = [f"No test set was sealed, so these are fold scores. {registration}", *folds.lead]
        return replace(folds, title="Final", lead=lead, next="knownby promote")
    lead = [_describe_scope(scores, result.search, f"{rows.test:,} test rows"), registration]
    if rows.pending:
        lead.append(f"{rows.pending:,} more test rows have no mature label yet.")
    if scores.chosen == scores.baseline:
        score = f"{scores.metric} {format_number(scores.score)}"
        headline = f"Tie: the model is the best baseline, {scores.chosen}, with {score}."
    else:
        headline = _format_headline(scores, scores.chosen, scores.score)
        lead.insert(0, common.describe_gain(scores.summary.gain))
    lead += _describe_declared_queue(scores)
    if result.stored:
        lead.append("The test set was already evaluated: this is the stored result.")
    command = "knownby explain" if scores.summary.gain.verdict == "worse" else "knownby promote"
    sections = _build_sections(scores, common.build_files_section(predictions=result.predictions))
    if curves := result.curves:
        charts = [
            Lines(curves.roc, "false positive rate", "true positive rate", diagonal=True),
            Lines(curves.precision_recall, "recall", "precision"),
        ]
        index = [section.title for section in sections].index("Split")
        sections.insert(index, Section("ROC and precision-recall curves", charts))
    return Document("Sealed test", headline, _get_tone(scores), lead, sections, command)


def build_freeze_document(result: FreezeResult) -> Document:
    plan = result.plan
    features = common.format_count(len(plan.features), "feature")
    headline = f"Plan {result.id} is frozen: {plan.model} on {features}."
    sections = [Section("Plan", [build_plan_pairs(plan)], True), build_split_section(plan.split)]
    return Document("Frozen plan", headline, "good", (), sections, "knownby final")


def build_plan_pairs(plan: Plan) -> Pairs:
    items: dict[str, Cell] = {"target": common.format_target(plan.target), "model": plan.model}
    for family, parameters in plan.settings.items():
        assignments = ", ".join(f"{key}={value}" for key, value in parameters.items())
        items[f"{family} parameters"] = assignments or "defaults"
    items[f"{plan.metric} on the folds"] = plan.score
    items |= {"seed": str(plan.seed), "calibration": plan.calibration}
    if plan.target.positive:
        policy: dict[str, Cell] = {
            "threshold": plan.threshold,
            "top": plan.top,
            "ties": plan.tie_rule,
        }
        items |= {name: value for name, value in policy.items() if value}
    items |= {"data hash": plan.data_hash[:16], "spec hash": plan.spec_hash[:16]}
    items["versions"] = ", ".join(f"{name} {version}" for name, version in plan.versions.items())
    return Pairs(items)


def build_split_section(split: Sequence[TimeSpan]) -> Section:
    note = Text("Each model trains only on labels that were known when its scored period began.")
    spans = [Span(span.lane, span.kind, span.start, span.end) for span in split]
    return Section("Split", [note, Spans(spans)])


def build_scores_section(scores: ScoreReport) -> Section:
    models = scores.selection.candidates if scores.selection else {scores.chosen: scores.score}
    bars = [
        Bar(name, score, "model") for name, score in models.items() if name not in scores.baselines
    ]
    bars += [Bar(name, score, "baseline") for name, score in scores.baselines.items()]
    rows = [
        {"name": bar.label, scores.metric: bar.value, "definition": scores.meanings.get(bar.label)}
        for bar in bars
    ]
    table = common.build_table(rows, [bar.label == scores.chosen for bar in bars])
    return Section("Scores", [Bars(bars, scores.metric), *table], brief=True)


def build_thresholds_section(scores: ScoreReport) -> Section:
    """Return the queue section, with the confusion counts and queued groups by threshold."""
    options = scores.thresholds or []
    rows = [
        {
            "threshold": option.threshold,
            "within capacity": bool(option.fits),
            "alerts": option.counts.alerts,
            "true positives": option.counts.hits,
            "false positives": option.counts.false_alerts,
            "false negatives": option.counts.misses,
            "true negatives": option.counts.true_negatives,
            "cost": option.counts.cost,
            "fraction queued": option.counts.fraction,
        }
        for option in options
    ]
    tables = common.build_table(rows, [option.chosen for option in options])
    if options and (groups := options[0].queued_by_group):
        sizes = {f"{group.column}: {group.value}": group.rows for group in scores.summary.groups}
        headings = ["queued by group", "rows", *(f"from {o.threshold:.3g}" for o in options)]
        cells = [(g, sizes.get(g), *(o.queued_by_group[g] for o in options)) for g in groups]
        tables.append(Table(headings, cells))
    return common.build_queue_section(scores.summary.policy, *tables)


def _build_folds_document(
    scores: ScoreReport, search: SearchEffort, validation: float | None
) -> Document:
    name, score = scores.chosen, scores.score
    if selection := scores.selection:
        name, score = selection.candidate, selection.candidates[selection.candidate]
    scope = _describe_scope(scores, search, f"{scores.rows.scored:,} rows in forward folds")
    lead = [common.describe_gain(scores.summary.gain), scope]
    if scores.chosen != name:
        lead.append(f"The baseline {scores.baseline} is therefore the model.")
    if validation is not None:
        lead.append(f"The validation score is {format_number(validation)}.")
    lead += _describe_declared_queue(scores)
    headline, sections = _format_headline(scores, name, score), _build_sections(scores)
    return Document("Forward folds", headline, _get_tone(scores), lead, sections, "knownby final")


def _format_headline(scores: ScoreReport, name: str, score: float) -> str:
    verdict, baseline = scores.summary.gain.verdict, scores.baseline
    baseline_score = format_number(scores.baselines[baseline])
    return (
        f"{verdict.capitalize()}: {name} {VERDICT_VERBS[verdict]} the best baseline, {baseline},"
        f" with {scores.metric} {format_number(score)} against {baseline_score}."
    )


def _get_tone(scores: ScoreReport) -> Tone:
    """Return the verdict's tone, lowered to a warning if the declared queue is empty."""
    policy, tone = scores.summary.policy, _TONES[scores.summary.gain.verdict]
    is_queue_empty = policy and policy.is_declared and not policy.counts.alerts
    return "warn" if tone == "good" and is_queue_empty else tone


def _describe_declared_queue(scores: ScoreReport) -> list[str]:
    policy = scores.summary.policy
    return [common.describe_queue(policy)] if policy and policy.is_declared else []


def _describe_scope(scores: ScoreReport, search: SearchEffort, rows: str) -> str:
    target = common.format_target(scores.target)
    return f"It predicts {target}, scored on {rows}. {common.describe_search(search)}"


def _build_sections(scores: ScoreReport, *extra_sections: Section) -> list[Section]:
    return common.drop_empty(
        build_scores_section(scores),
        common.build_findings_section(scores.findings),
        *build_forecast_sections(scores.summary.forecast, scores.metric),
        build_split_section(scores.split),
        common.build_over_time_section(scores.summary.over_time, scores.metric),
        common.build_groups_section(scores.summary.groups),
        common.build_calibration_section(scores.summary.calibration, scores.summary.intervals),
        build_thresholds_section(scores),
        common.build_features_section(scores.definitions, brief=False),
        *extra_sections,
    )
