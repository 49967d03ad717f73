"""Documents for `report` and its dossier. Evidence missing from the ledger is marked as a gap."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from knownby.report.document import Document, Pairs, Section, Table, Text, format_number
from knownby.report.views import common, evaluation
from knownby.report.views.common import format_time
from knownby.report.views.deployment import build_registry_sections
from knownby.report.views.experiments import build_experiments_section
from knownby.report.views.explanations import build_explanation_sections, describe_seeds
from knownby.report.views.forecast import build_forecast_sections
from knownby.results.development import ScoreReport
from knownby.results.report import ReportResult

_UNSPECIFIED = "not specified"
_SOURCE_KEYS = ("path", "query", "time", "known_at", "delay", "max_age")


def build_report_document(result: ReportResult) -> Document:
    registry, checklist = result.registry, result.checklist
    commands = [item.command or "" for item in checklist if not item.evidence]
    state = f"{registry.champion} is live" if registry.champion else "No model is live"
    count = f"{len(checklist) - len(commands)} of {len(checklist)}"
    headline = f"{state}, and {count} checklist items have evidence."
    rows = [[item.item, item.evidence or f"None yet: run {item.command}"] for item in checklist]
    paths = {str(number): str(path) for number, path in enumerate(result.documents, 1)}
    scores = result.final.scores if result.final else result.run
    sections = common.drop_empty(
        Section("Checklist", [Table(["item", "evidence"], rows)], brief=True),
        *(
            [common.build_over_time_section(scores.summary.over_time, scores.metric)]
            if scores
            else []
        ),
        common.build_findings_section(result.findings, brief=False),
        build_experiments_section(result.log, brief=False),
        *build_registry_sections(registry, brief=False),
        Section("Dossier, each also in Markdown", [Pairs(paths)] if paths else [], brief=True),
    )
    lead = [common.describe_search(result.search)] if result.search else []
    command = commands[0] if commands else "knownby monitor"
    if command == "knownby stage":
        command = "knownby score" if registry.challenger else "knownby retrain --force"
    return Document(
        "Project report", headline, "warn" if commands else "good", lead, sections, command
    )


def _build_problem_document(result: ReportResult) -> Document:
    title, spec = "1. The problem and the row contract", result.spec
    if not (run := result.run):
        return _build_gap_document(title, "run")
    rows, target = _format_spec_table(spec, "rows"), _format_spec_table(spec, "target")
    if "every" in rows:
        unit = f"One row for each `{rows['entity']}`, every {rows['every']}"
    else:
        unit = f"One row for each `{rows.get('id') or rows['time']}`"
    if "source" in target:
        label = f"events of {target['source']} within {target['within']}"
    else:
        label = f"the column `{target['column']}`"
    features = []
    for feature in run.definitions:
        column = _format_spec_table(spec, "columns", feature.name)
        features.append(
            {"feature": feature.name, "meaning": feature.meaning, "available": feature.available}
            | {"when missing": column.get("missing_means", feature.missing or _UNSPECIFIED)}
            | {key: column.get(key, _UNSPECIFIED) for key in ("unit", "owner")}
        )
    sources = [
        {"source": name} | {key: source.get(key) for key in _SOURCE_KEYS}
        for name, source in _format_sources(spec).items()
    ]
    hint = Text("Set a column's `unit`, `missing_means` and `owner` under [columns].")
    sections = common.drop_empty(
        Section("Rows", [Pairs(rows)]),
        Section("Label", [Pairs(target)]),
        Section("Sources", common.build_table(sources)),
        Section("Features", [*common.build_table(features), hint]),
        common.build_findings_section(run.findings),
    )
    headline = f"Predict {common.format_target(run.target)} from data known at each row's time."
    lead = [f"{unit}. The label comes from {label}, and the metric is {run.metric}."]
    return Document(title, headline, "neutral", lead, sections)


def _build_plan_document(result: ReportResult) -> Document:
    title = "2. The split and the frozen plan"
    if not (frozen := result.plan):
        return _build_gap_document(title, "freeze")
    plan = frozen.plan
    periods = [[s.lane, s.kind, format_time(s.start), format_time(s.end)] for s in plan.split]
    features = Text(f"Features: {', '.join(plan.features) or 'none'}.")
    sections = [
        evaluation.build_split_section(plan.split),
        Section("Periods", [Table(["model", "rows", "start", "end"], periods)]),
        Section("Plan", [evaluation.build_plan_pairs(plan), features]),
    ]
    headline = f"Plan {frozen.id} was frozen on {format_time(frozen.frozen)}."
    return Document(title, headline, "neutral", (), sections)


def _build_selection_document(result: ReportResult) -> Document:
    title, run = "3. Experiments and model selection", result.run
    if not (run and run.selection and result.search):
        return _build_gap_document(title, "run")
    folds, gain = run.selection.folds, run.summary.gain
    headings = ["name", *(f"fold {index + 1}" for index in range(len(folds[run.chosen])))]
    sections = [
        build_experiments_section(result.log),
        evaluation.build_scores_section(run),
        Section("By fold", [Table(headings, [[name, *scores] for name, scores in folds.items()])]),
    ]
    lead = [
        f"The best candidate {evaluation.VERDICT_VERBS[gain.verdict]} the best baseline,"
        f" {run.baseline}. {common.describe_gain(gain)}",
        common.describe_search(result.search),
    ]
    score = f"{run.metric} {format_number(run.score)}"
    headline = f"{run.chosen} was selected, with {score} on the folds."
    return Document(title, headline, "neutral", lead, sections)


def _build_policy_document(result: ReportResult) -> Document:
    title = "4. Calibration and policy"
    if not (scores := result.run):
        return _build_gap_document(title, "run")
    sections, scope = _build_policy_sections(scores, "folds"), "folds"
    if result.final and result.final.sealed:
        scores, scope = result.final.scores, "test"
        sections += _build_policy_sections(scores, scope)
    else:
        sections.append(_build_gap_section("On the test", "final"))
    headline = f"The target is {scores.target.task}, so there is no queue."
    if policy := scores.summary.policy:
        headline = (
            f"On the {scope} the queue took {policy.counts.fraction:.1%} of the rows, and found"
            f" {common.format_count(policy.counts.hits, 'positive')}."
        )
    return Document(title, headline, "neutral", (), sections)


def _build_policy_sections(scores: ScoreReport, scope: str) -> list[Section]:
    sections = common.drop_empty(
        common.build_calibration_section(scores.summary.calibration, scores.summary.intervals),
        evaluation.build_thresholds_section(scores),
        common.build_groups_section(scores.summary.groups),
    )
    return [replace(section, title=f"{section.title}, on the {scope}") for section in sections]


def _build_model_card(result: ReportResult) -> Document:
    title = "5. The model card"
    if not result.final:
        return _build_gap_document(title, "final")
    scores = result.final.scores
    train_end = format_time(max(span.end for span in scores.split if span.kind == "train"))
    limitations = [
        f"Trained on {scores.rows.train:,} rows up to {train_end}, and scored on one period only.",
        "It models associations with the outcome, not causes.",
        *(
            f"{f.column}: {f.message}" if f.column else f.message
            for f in scores.findings
            if f.status == "warn"
        ),
    ]
    explanations = [_build_gap_section("Explanations", "explain")]
    if result.explain:
        limitations.append(describe_seeds(result.explain.repeat))
        explanations = build_explanation_sections(result.explain)
    sections = common.drop_empty(
        evaluation.build_scores_section(scores),
        *build_forecast_sections(scores.summary.forecast, scores.metric),
        common.build_over_time_section(scores.summary.over_time, scores.metric),
        common.build_groups_section(scores.summary.groups),
        *explanations,
        Section("Limitations", [Text(text) for text in limitations]),
        *build_registry_sections(result.registry),
    )
    final = evaluation.build_final_document(replace(result.final, stored=False))
    return Document(title, final.headline, final.tone, final.lead, sections)


def _build_runbook(result: ReportResult) -> Document:
    baseline = f"The baseline {result.run.baseline if result.run else '(not selected yet)'}"
    max_ages = "; ".join(
        f"{name}: max_age {source.get('max_age', _UNSPECIFIED)}"
        for name, source in _format_sources(result.spec).items()
    )
    retrain, gate = (_describe_spec_table(result.operating, key) for key in ("retrain", "gate"))
    labels_through = format_time(result.labels_through) if result.labels_through else "none yet"
    stages = {
        "Acquire": (
            "knownby audit",
            f"Columns, times, ids and freshness. {max_ages}",
            f"{baseline} serves while a source is stale.",
            "Repair the source and score again. Both versions of the batch are kept.",
        ),
        "Build features": (
            "knownby features --out features.parquet",
            "Ranges, categories and missing values of every input; 1% of served rows recomputed.",
            "Rows with too many missing values are deferred to a separate file.",
            "Feature definitions are stored and restored with the model.",
        ),
        "Detect state": (
            "knownby score; knownby drill",
            "Units, shifted cycles, stuck values and unknown categories.",
            f"{baseline} serves, and the exit status is 1.",
            "None is needed: retraining skips rows that failed.",
        ),
        "Assess": (
            "knownby monitor",
            f"The metric against the baseline, on mature labels (newest: {labels_through}).",
            "Until labels mature, only the checks that need no labels.",
            "knownby rollback",
        ),
        "Forecast": (
            "knownby retrain; knownby stage; knownby promote",
            f"Retraining: {retrain}. Gate: {gate}.",
            "The champion stays until a challenger passes.",
            "knownby rollback, then knownby verify",
        ),
        "Advise": (
            "knownby score --out queue.csv",
            f"The queue against its policy: {_describe_spec_table(result.spec, 'policy')}.",
            "Over capacity, process rows by rank. The threshold is unchanged.",
            "After a rollback, score again to supersede the queue.",
        ),
    }
    headings = ("commands", "checks", "fallback", "rollback")
    sections = [
        Section(f"{number}. {name}", [Pairs(dict(zip(headings, texts, strict=True)))])
        for number, (name, texts) in enumerate(stages.items(), 1)
    ]
    champion, lead = result.registry.champion, ["The stages are those of ISO 13374."]
    headline = f"How to operate {champion}." if champion else "Gap: no model is live yet."
    return Document("6. The runbook", headline, "neutral", lead, sections)


DOSSIER: Mapping[str, Callable[[ReportResult], Document]] = {
    "1-problem": _build_problem_document,
    "2-plan": _build_plan_document,
    "3-experiments": _build_selection_document,
    "4-policy": _build_policy_document,
    "5-model-card": _build_model_card,
    "6-runbook": _build_runbook,
}


def _build_gap_document(title: str, command: str) -> Document:
    headline = "Gap: the ledger has no data for this document yet."
    return Document(title, headline, "warn", next=f"knownby {command}")


def _build_gap_section(title: str, command: str) -> Section:
    return Section(title, [Text(f"Gap: no result is recorded. Run `knownby {command}`.", "warn")])


def _format_spec_table(spec: object, *path: str) -> dict[str, str]:
    """Return the table of `spec` at `path` with its values as strings, or {} if it is absent."""
    if not isinstance(spec, Mapping):
        return {}
    if path:
        return _format_spec_table(spec.get(path[0]), *path[1:])
    return {
        key: ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for key, value in spec.items()
    }


def _format_sources(spec: object) -> dict[str, dict[str, str]]:
    names = _format_spec_table(spec, "sources")
    return {name: _format_spec_table(spec, "sources", name) for name in names}


def _describe_spec_table(spec: object, name: str) -> str:
    table = _format_spec_table(spec, name)
    return ", ".join(f"{key} {value}" for key, value in table.items()) or _UNSPECIFIED
