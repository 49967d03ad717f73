"""Documents for `demo`, `init`, `audit` and `features`."""

from math import isfinite

from knownby.report.document import Document, Section, Table, Text, Tone, format_number
from knownby.report.views import common
from knownby.report.views.common import format_count
from knownby.results.development import AuditResult, FeaturesResult, InitResult
from knownby.results.simulation import DemoResult


def build_demo_document(result: DemoResult) -> Document:
    steps = Table(["command", "result"], [[step.command, step.headline] for step in result.steps])
    files = common.build_files_section(spec=result.spec, test=result.report, service=result.queue)
    sections = [Section("Commands run", [steps], brief=True), files]
    next_command = f"knownby explain --spec {result.spec}"
    return Document("Demo", result.headline, "good", [result.story], sections, next_command)


def build_init_document(result: InitResult) -> Document:
    target = common.format_target(result.target)
    lead = [
        f"{result.rows:,} rows, with {format_count(result.pending, 'label')} pending. The target"
        f" {target} is {result.target.task}, scored by {result.metric}.",
        f"Columns assumed known at each row's time: {', '.join(result.columns) or 'none'}."
        " If one is filled in later, set its `known_at` or `delay` under [columns].",
    ]
    if result.planned is not None:
        others = [name for name in result.columns if name not in result.planned]
        lead = [f"{result.rows:,} labelled rows. It forecasts {target}, scored by {result.metric}."]
        if result.planned:
            names = ", ".join(result.planned)
            lead.append(f"Planned columns, since future rows have their values: {names}.")
        if others:
            lead.append(
                f"Columns used only up to the origin: {', '.join(others)}. If one is known ahead,"
                " set its `planned` under [columns], and add future rows with an empty label."
            )
    return Document("New spec", f"Wrote {result.spec}", "good", lead, (), "knownby audit")


def build_audit_document(result: AuditResult) -> Document:
    count = sum(finding.status in {"warn", "fail"} for finding in result.findings)
    headline = f"{format_count(count, 'finding')} to review." if count else "No problems found."
    tone: Tone = "bad" if not result.ok else "warn" if count else "good"
    lead = [
        f"{result.rows:,} rows from {common.format_period(result.first, result.last)}, with"
        f" {format_count(result.pending, 'label')} pending ({result.pending_fraction:.1%})."
        " Rows of a sealed test set are not read."
    ]
    if (split := result.shuffled) and isfinite(split.overestimate):
        lead.append(
            f"A shuffled split would {'over' if split.overestimate > 0 else 'under'}estimate"
            f" performance by {format_number(abs(split.overestimate))}: {split.metric}"
            f" {format_number(split.shuffled)} against {format_number(split.forward)} forward."
        )
    delays = common.build_table(
        [
            {
                "label": d.label,
                "rows": d.rows,
                "median": d.median,
                "95th percentile": d.percentile_95,
            }
            for d in result.arrival
        ]
    )
    sections = common.drop_empty(
        common.build_findings_section(result.findings), Section("Label delay", delays, brief=True)
    )
    next_command = "knownby run" if result.ok else "knownby audit"
    return Document("Audit", headline, tone, lead, sections, next_command)


def build_features_document(result: FeaturesResult) -> Document:
    headline = f"{format_count(len(result.features), 'feature')} for {result.rows:,} rows."
    hint = [] if result.out else [Text("Write the table with `--out features.parquet`.")]
    sections = common.drop_empty(
        common.build_features_section(result.definitions, brief=True),
        common.build_findings_section(result.findings),
        common.build_files_section(table=result.out),
        Section("Feature table", hint, brief=True),
    )
    return Document("Features", headline, "neutral", (), sections, "knownby run")
