"""The result type of checks."""

from dataclasses import dataclass
from typing import Literal

type Status = Literal["pass", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Finding:
    """The result of one check. `docs/findings.md` documents each `code`.

    `fail` means a data fault. Drift is at most `warn`, and insufficient data is `skip`.
    """

    code: str
    status: Status
    column: str | None
    message: str
