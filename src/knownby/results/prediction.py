"""The result of `predict`, and the type of a result's predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from knownby.findings import Finding
from knownby.serialization import TRANSIENT

type TableLoader = Callable[[], Any]
"""Returns a Polars frame. It is called only if `Result.table` is read."""


@dataclass(frozen=True)
class PredictResult:
    model: str
    rows: int
    fallback: bool
    out: Path | None
    findings: list[Finding]
    ok: bool
    load_table: TableLoader = field(compare=False, repr=False, metadata=TRANSIENT)
