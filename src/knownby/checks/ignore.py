"""Apply `[checks] ignore`, whose entries are `CODE` or `CODE:COLUMN`."""

from collections.abc import Iterable

from knownby.errors import BadInput, suggest_name
from knownby.findings import Finding
from knownby.spec.schema import Spec

IGNORABLE_CODES = (
    *("missing_rate", "not_a_number", "unknown_word", "stuck", "filled_default", "unit_change"),
    *("out_of_range", "shifted_cycle", "drift", "stale", "coverage", "impossible_answer"),
    *("missing_column", "fallback", "performance", "calibration", "duplicate_id", "spec_edit"),
)


def filter_ignored(findings: Iterable[Finding], spec: Spec) -> list[Finding]:
    """Return the `findings` that no entry of `[checks] ignore` matches."""
    entries = spec.checks.ignore
    for code in (entry.partition(":")[0] for entry in entries):
        if code not in IGNORABLE_CODES:
            raise BadInput(
                f"[checks] ignore: '{code}' is not the code of a check in service.",
                suggest_name(code, IGNORABLE_CODES),
            )
    return [f for f in findings if f.code not in entries and f"{f.code}:{f.column}" not in entries]
