"""Models on time-ordered rows with late labels, using only what was known by then."""

from knownby.errors import BadInput, KnownbyError, Refused
lazy from knownby.project import Project, check, compare
lazy from knownby.registered_model import RegisteredModel
lazy from knownby.result import Result
lazy from knownby.splitter import ForwardSplit

__all__ = [
    "BadInput",
    "ForwardSplit",
    "KnownbyError",
    "Project",
    "Refused",
    "RegisteredModel",
    "Result",
    "check",
    "compare",
]
