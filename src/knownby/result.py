"""What a command returns to Python: its JSON values, and the ways to show them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

lazy import polars as pl

from knownby.report.document import Document, Pairs, Section
from knownby.serialization import JsonObject, to_json, to_json_value
lazy from knownby.report.html import render_fragment
lazy from knownby.report.steps import to_python_call
lazy from knownby.report.terminal import render_text


@dataclass(frozen=True)
class Notices:
    """What a result adds about its project: reasons for reopening the test, and kept changes."""

    second_looks: list[str] | None = None
    overrides: JsonObject | None = None
    report: Path | None = None


class Result:
    """A command's result. Each key of its JSON is an attribute and an item.

    `value` is the typed result, and `table` the Polars frame of a command that has one.
    """

    def __init__[T](
        self,
        value: T,
        view: Callable[[T], Document],
        notices: Notices | None = None,
    ) -> None:
        self.value: Any = value
        self._table: pl.DataFrame | None = None
        self._view: Callable[[Any], Document] = view
        self._notices = notices or Notices()
        self._json: JsonObject = to_json_value(value) | to_json_value(self._notices)

    @property
    def table(self) -> pl.DataFrame | None:
        """The predictions or features as a Polars frame, or None if the result has none."""
        if self._table is None and (load_table := getattr(self.value, "load_table", None)):
            self._table = load_table()
        return self._table

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the command's JSON."""
        return copy.deepcopy(self._json)

    @property
    def ok(self) -> bool:
        """False where a check failed or the step was refused, and the command exits with 1."""
        return bool(self._json.get("ok", True))

    @property
    def document(self) -> Document:
        document, notices = self._view(self.value), self._notices
        lead = [
            f"The test was opened again, so its score is a second look: {r}"
            for r in notices.second_looks or ()
        ]
        if notices.overrides:
            changes = ", ".join(
                f"{k} = {to_json(v).decode()}" for k, v in notices.overrides.items()
            )
            lead.append(f"Changes that `try` kept override the spec: {changes}.")
        sections = list(document.sections)
        if notices.report:
            files = sections.pop().blocks if sections and sections[-1].title == "Files" else ()
            paths = {
                k: v for block in files if isinstance(block, Pairs) for k, v in block.items.items()
            }
            sections.append(
                Section("Files", [Pairs({**paths, "page": str(notices.report)})], brief=True)
            )
        return replace(document, lead=[*document.lead, *lead], sections=sections)

    def __getitem__(self, key: str) -> Any:
        return self._json[key]

    def __contains__(self, key: str) -> bool:
        return key in self._json

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._json:
            keys = "" if name.startswith("_") else f" It has: {', '.join(self._json)}."
            raise AttributeError(f"This result has no '{name}'.{keys}")
        return self._json[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._json]

    def __repr__(self) -> str:
        return render_text(self._build_python_document())

    def _repr_html_(self) -> str:
        return render_fragment(self._build_python_document())

    def _build_python_document(self) -> Document:
        document = self.document
        return replace(document, next=to_python_call(document.next))
