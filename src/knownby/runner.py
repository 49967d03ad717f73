"""Run a command in a transaction, with its spec, tables and executor."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

lazy from threadpoolctl import threadpool_limits

from knownby import clock
from knownby.errors import BadInput
from knownby.passwords import redact_errors, redact_urls
from knownby.report.document import Document
from knownby.result import Notices, Result
from knownby.serialization import JsonObject
from knownby.store.events import FinalEvent, ModelEvent
from knownby.store.experiments import list_kept_changes
from knownby.store.ownership import claim_store, may_have_other_owner
from knownby.store.pruning import watch_pruning
from knownby.store.transaction import Store, run_transaction
from knownby.user_code import add_import_directory, is_reference
lazy from knownby.commands.context import CommandContext, SharedResources, share_resources
lazy from knownby.data.table_reading import TableInputs
lazy from knownby.io.outputs import list_input_paths, validate_output
lazy from knownby.io.timestamps import parse_timestamp
lazy from knownby.report.html import render_page
lazy from knownby.spec.code_references import ESTIMATOR, read_trusted_code
lazy from knownby.spec.overrides import get_value, resolve_spec, set_values
lazy from knownby.spec.parsing import parse_spec, read_spec_document
lazy from knownby.spec.schema import LocationSpec
lazy from knownby.status import link_page
lazy from knownby.training.estimator_objects import apply_stored_estimator, record_estimator

type Timestamp = str | date | None


@dataclass(frozen=True)
class CommandRunner:
    """A project's locations. `is_store_explicit` says that the user named the `store`.

    `now` pins the wall clock, for commands that run in several transactions. Without an
    `estimator`, a command takes the object of the last `run` if `uses_stored_estimator`.
    """

    spec: Path | Mapping[str, object]
    directory: Path
    store: Path
    is_store_explicit: bool
    rows: object
    sources: Mapping[str, object]
    cluster: str | None
    estimator: object = None
    now: int | None = None
    uses_stored_estimator: bool = True

    @property
    def spec_path(self) -> Path | None:
        return self.spec if isinstance(self.spec, Path) else None

    def run_to_result[T](
        self,
        command: Callable[[CommandContext], T],
        view: Callable[[T], Document],
        as_of: Timestamp,
        page: str = "",
        resources: SharedResources | None = None,
    ) -> Result:
        """Run `command`, and write its result as `reports/PAGE.html` in the same transaction."""

        def run_and_render(context: CommandContext) -> Result:
            value, name = command(context), f"reports/{page}.html"
            result = Result(
                value,
                view,
                replace(get_notices(context), report=self.store / name if page else None),
            )
            if page:
                context.store.publish_file(name, render_page(result.document).encode())
                link_page(context.store, name)
            return result

        return self.run(run_and_render, as_of, resources)

    @redact_errors()
    def run[T](
        self,
        command: Callable[[CommandContext], T],
        as_of: Timestamp,
        resources: SharedResources | None = None,
    ) -> T:
        name = self.spec_path.name if self.spec_path else "The spec"
        with redact_urls():
            spec = parse_spec(written := read_spec_document(self.spec), name)
        # Events and pages hold spec documents, and an alert's URL may be a secret as a whole.
        written.pop("alerts", None)
        given = self._add_estimator(written)
        add_import_directory(self.directory, read_trusted_code(given).modules)
        zone, now = spec.rows.timezone, self.now or clock.get_wall_clock()
        time = None if as_of is None else parse_timestamp(as_of, zone, argument_name="--as-of")

        def run_command(store: Store) -> T:
            with claim_store(store, written, self.spec_path, is_explicit=self.is_store_explicit):
                document = given
                if self.estimator is None and self.uses_stored_estimator:
                    document = apply_stored_estimator(store, written)
                resolved = resolve_spec(document, list_kept_changes(store), name)
                with_alerts = resolved.spec.model_copy(update={"alerts": spec.alerts})
                resolved = replace(resolved, spec=with_alerts)
                with watch_pruning(store):
                    result = command(CommandContext(store, resolved, inputs, time, shared))
                record_estimator(store, written, resolved)
                return result

        # Sums in threaded BLAS round by the number of cores, and results must not depend on it.
        sharing = nullcontext(resources) if resources else share_resources()
        with sharing as shared, threadpool_limits(1, "blas"):
            executor = shared.get_executor(self.cluster)
            inputs = TableInputs(self.directory, self.rows, self.sources, now, executor)
            return run_transaction(self.store, now, run_command)

    @redact_errors()
    def read_store[T](self, query: Callable[[Store], T]) -> T:
        """Run a read-only `query`, parsing the spec only if the store's owner is in doubt."""

        def run_query(store: Store) -> T:
            needs_check = not self.is_store_explicit and may_have_other_owner(store, self.spec_path)
            if not (needs_check and (written := self._read_optional_spec())):
                return query(store)
            with claim_store(store, written, self.spec_path, is_explicit=False):
                return query(store)

        return run_transaction(self.store, clock.get_wall_clock(), run_query)

    @redact_errors()
    def validate_output(
        self, out: Path | None, suffixes: tuple[str, ...] | None, *inputs: Path
    ) -> None:
        """Refuse an `out` that is one of `inputs`, a table, the spec or in the store."""
        if out is None:
            return

        def list_locations(store: Store) -> list[LocationSpec]:
            # A registered model still reads a source that the spec no longer has.
            specs = [parse_spec(event.lineage.spec) for event in store.list_events(ModelEvent)]
            locations: list[LocationSpec] = []
            if written := self._read_optional_spec():
                specs.append(
                    spec := resolve_spec(written, list_kept_changes(store), "The spec").spec
                )
                locations = [
                    spec.rows,
                    *([LocationSpec(url=spec.queue.url, query="-")] if spec.queue else []),
                ]
            return [*locations, *{k: v for spec in specs for k, v in spec.sources.items()}.values()]

        tables = list_input_paths(run_transaction(self.store, 0, list_locations), self.directory)
        validate_output(
            out, suffixes, [*tables, *inputs, *filter(None, [self.spec_path])], self.store
        )

    def _add_estimator(self, written: JsonObject) -> JsonObject:
        if self.estimator is None:
            return written
        given = read_spec_document({"model": {"estimator": self.estimator}})
        if not isinstance(name := get_value(given, ESTIMATOR), str) or not (
            is_reference(name) or isinstance(self.estimator, str)
        ):
            cause = f"estimator is a {type(self.estimator).__name__}, which has no fit method."
            raise BadInput(cause, "Give a scikit-learn estimator, or a function that returns one.")
        return set_values(written, [(ESTIMATOR, name)])

    def _read_optional_spec(self) -> JsonObject:
        """Return the spec, or an empty dict if it is missing or invalid."""
        with suppress(BadInput):
            parse_spec(written := read_spec_document(self.spec))
            return written
        return {}


def get_notices(context: CommandContext) -> Notices:
    reasons = [event.reason for event in context.store.list_events(FinalEvent) if event.reason]
    return Notices(reasons, context.resolved.overrides)
