"""Documents for `retrain`, `stage`, `promote`, `rollback`, `models`, `verify` and `export`."""

from knownby.durations import DAY
from knownby.report.document import (
    Document,
    Pairs,
    Section,
    Table,
    Tone,
    format_number,
    split_code_spans,
)
from knownby.report.views import common
from knownby.report.views.common import format_time
from knownby.results.history import ModelsResult
lazy from knownby.results import service


def build_retrain_document(result: service.RetrainResult) -> Document:
    if not (refit := result.refit):
        lead = (
            [f"{result.newest} was trained as of {format_time(result.trained)}."]
            if result.trained
            else []
        )
        return Document("Retraining", "No retraining is due.", "neutral", lead, (), "knownby score")
    last_row = format_time(refit.last_row)
    headline = f"{result.model} is trained on {refit.rows:,} rows, up to {last_row}."
    lead = [f"It follows the plan of {refit.parent}, and was fitted because {refit.reason}."]
    sections = common.drop_empty(common.build_findings_section(refit.findings))
    return Document("Retraining", headline, "good", lead, sections, f"knownby stage {result.model}")


def build_stage_document(result: service.StageResult) -> Document:
    trial, rule = result.trial, result.trial.rule
    role = f"makes {trial.canary:.0%} of the decisions" if trial.canary else "runs in shadow"
    sizes = [f"{rule.rows:,} labelled rows"] if rule.rows else []
    sizes += [f"{rule.period / DAY:g} days of labels"] if rule.period else []
    timing = f"after {' and '.join(sizes)}" if sizes else "by a sequential test"
    lead = [
        f"Recorded gate: a gain over {rule.min_gain:g} at alpha {rule.alpha:g}, decided {timing}."
    ]
    headline = f"{trial.model} {role} beside {trial.champion}."
    return Document("Staging", headline, "good", lead, (), "knownby score")


def build_promote_document(result: service.PromoteResult) -> Document:
    decision, champion, verdict = result.decision, result.champion, result.decision.verdict
    lead = [decision.reason, *([common.describe_gain(decision.gain)] if decision.gain else [])]
    scores = [Pairs({**decision.scores, "rows": decision.rows})] if decision.scores else []
    sections = common.drop_empty(
        Section(f"In shadow: {decision.metric}", scores, brief=True),
        common.build_steps_section(decision.by_step or {}),
    )
    if not (result.promoted and (promotion := result.promotion)):
        outcome = f"{champion} stays champion" if champion else f"{result.model} is not promoted"
        # Suggest the command that the reason names, if any. Never suggest an override.
        commands = (text for text, is_code in split_code_spans(decision.reason) if is_code)
        command = next(commands, "knownby score" if champion else "knownby explain")
        tone: Tone = "neutral" if verdict == "wait" else "warn"
        return Document(
            "Gate", f"{verdict.capitalize()}: {outcome}.", tone, lead, sections, command
        )
    if promotion.override:
        lead[0] = f"The gate's verdict was {verdict}. Recorded override: {promotion.override}"
    if promotion.refitted:
        lead.append(f"It is the plan of {promotion.tested}, refitted on all mature labels.")
    if result.can_refit:
        lead.append("It was not trained on the test period. `knownby promote --refit` includes it.")
    return Document("Gate", f"{champion} is the champion.", "good", lead, sections, "knownby score")


def build_rollback_document(result: service.RollbackResult) -> Document:
    rollback = result.rollback
    threshold = f", threshold ({format_number(rollback.threshold)})" if rollback.threshold else ""
    lead = [
        f"Its {common.format_count(rollback.features, 'feature')}, calibrator"
        f" ({rollback.calibration}){threshold} and model are restored together. It reproduces its"
        f" recorded predictions on all {rollback.verified_rows:,} reference rows."
    ]
    if result.repeated:
        lead.append("This rollback was already applied. To go back further, specify the model.")
    headline = f"{result.champion} is the champion again, in place of {rollback.previous}."
    return Document("Rollback", headline, "good", lead, (), "knownby score")


def build_models_document(result: ModelsResult) -> Document:
    headline = f"{result.champion} is the champion." if result.champion else "No model is live."
    command = "score" if result.champion else "promote" if result.models else "final"
    sections = build_registry_sections(result)
    return Document("Models", headline, "neutral", (), sections, f"knownby {command}")


def build_registry_sections(result: ModelsResult, *, brief: bool = True) -> list[Section]:
    headings = ["id", "name", "status", "origin", "rows", "last row", "as of"]
    rows = [
        (m.id, m.name, m.status, m.origin, m.rows, m.last_row[:10], m.as_of[:10])
        for m in result.models
    ]
    champions = [index for index, model in enumerate(result.models) if model.status == "champion"]
    history = [
        {"as of": format_time(change.as_of), "event": change.event, "model": change.model}
        | {"verdict": change.verdict, "override": change.override}
        for change in result.history
    ]
    return common.drop_empty(
        Section("Models", [Table(headings, rows, champions)] if rows else [], brief),
        Section("History", common.build_table(history), brief),
    )


def build_verify_document(result: service.VerifyResult) -> Document:
    headline = f"{result.model} {'matches' if result.ok else 'does not match'} its fingerprints."
    hashes = Pairs(
        {"rows": result.fingerprints.rows, "predictions": result.fingerprints.predictions}
    )
    sections = [common.build_findings_section(result.findings), Section("Fingerprints", [hashes])]
    command = "knownby monitor" if result.ok else "knownby retrain --force"
    return Document("Verification", headline, "good" if result.ok else "bad", (), sections, command)


def build_export_document(result: service.ExportResult) -> Document:
    lead = ["Its inputs are the columns that `knownby features` writes."]
    command = f"mlflow models serve -m {result.out}"
    return Document("Export", f"Wrote {result.model} to {result.out}", "good", lead, (), command)
