"""The document for `check`."""

from itertools import groupby

from knownby.report.document import Cell, Document, Findings, Section, Table, Tone
from knownby.results.standalone import CheckResult, WindowCheck

_MAX_BRIEF_ROWS = 8


def build_check_document(result: CheckResult) -> Document:
    headline, tone = _get_conclusion(result)
    lead = f"{result.rows.current:,} rows against a reference of {result.rows.reference:,}"
    if result.on:
        lead += f", matched on {_format_columns(result.on)}"
    sections = [Section("Findings", [Findings(result.findings)], brief=True)]
    if len(result.windows) > 1:
        lead += f", in {len(result.windows):,} windows"
        table = _build_windows_table(result.windows)
        sections.append(Section("Windows", [table], brief=1 < len(table.rows) <= _MAX_BRIEF_ROWS))
    return Document("Check", headline, tone, [f"{lead}."], sections)


def _get_conclusion(result: CheckResult) -> tuple[str, Tone]:
    columns = _format_affected_columns(result)
    match result.status:
        case "fail" if result.on:
            return f"The tables differ in {columns}.", "bad"
        case "fail":
            return f"Something is broken in {columns}.", "bad"
        case "warn":
            return f"Nothing looks broken, but there are changes in {columns}.", "warn"
        case "pass" if result.on:
            return "The tables agree, value by value.", "good"
        case "pass" if any(finding.status == "skip" for finding in result.findings):
            return "Nothing looks broken, though some checks had too little data.", "neutral"
        case "pass":
            return "Nothing looks broken, and nothing has drifted.", "good"
    return "There is too little data to tell.", "neutral"


def _build_windows_table(windows: list[WindowCheck]) -> Table:
    """Return one row for each run of consecutive windows with the same status and columns."""
    rows: list[list[Cell]] = []
    for outcome, group in groupby(windows, lambda w: (w.status, _format_affected_columns(w))):
        run = list(group)
        rows.append([_format_bound(run[0].start), _format_bound(run[-1].end), len(run), *outcome])
    failed = [index for index, row in enumerate(rows) if row[3] == "fail"]
    return Table(["From", "To", "Windows", "Status", "Columns"], rows, failed)


def _format_affected_columns(check: CheckResult | WindowCheck) -> str:
    """Format the columns whose findings caused a `fail` or `warn` status."""
    findings = check.findings if check.status in ("fail", "warn") else ()
    return _format_columns([str(f.column) for f in findings if f.status == check.status])


def _format_columns(columns: list[str]) -> str:
    names = [f"`{name}`" for name in dict.fromkeys(columns)]
    if len(names) > 4:
        names[3:] = [f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _format_bound(bound: str | int) -> Cell:
    return bound[:16].replace("T", " ") if isinstance(bound, str) else bound
