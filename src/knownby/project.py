"""The Python interface: one method for each command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

lazy import polars as pl

from knownby.errors import BadInput
from knownby.passwords import redact_errors, redact_urls, refuse_password
from knownby.report import views
from knownby.result import Notices, Result
from knownby.runner import CommandRunner, Timestamp, get_notices
from knownby.store.experiments import read_log
lazy from knownby.atomic import write_atomic
lazy from knownby.commands.audit import audit_rows
lazy from knownby.commands.check import check_tables
lazy from knownby.commands.compare import compare_predictions
lazy from knownby.commands.context import CommandContext, share_resources
lazy from knownby.commands.drill import run_drill
lazy from knownby.commands.explain import explain_model, repeat_training
lazy from knownby.commands.export import export_model
lazy from knownby.commands.features import build_feature_table
lazy from knownby.commands.final import open_test
lazy from knownby.commands.freeze import freeze_if_needed, freeze_plan
lazy from knownby.commands.init import write_spec
lazy from knownby.commands.models import list_models
lazy from knownby.commands.monitor import monitor_service
lazy from knownby.commands.predict import predict_file
lazy from knownby.commands.promote import promote_model
lazy from knownby.commands.prune import prune_store
lazy from knownby.commands.replay import replay_history
lazy from knownby.commands.report import build_report
lazy from knownby.commands.retrain import retrain_model
lazy from knownby.commands.rollback import rollback_model
lazy from knownby.commands.run import run_folds
lazy from knownby.commands.score import score_rows
lazy from knownby.commands.stage import stage_model
lazy from knownby.commands.status import list_job_failures, record_batch_statistics
lazy from knownby.commands.try_ import try_changes
lazy from knownby.commands.verify import verify_model
lazy from knownby.io.sources import Frame
lazy from knownby.io.writers import TABLE_SUFFIXES, write_table
lazy from knownby.nightly import run_nightly
lazy from knownby.registered_model import RegisteredModel
lazy from knownby.report.html import render_page
lazy from knownby.report.markdown import render_markdown
lazy from knownby.results.report import ReportResult
lazy from knownby.results.service import MonitorResult
lazy from knownby.spec.parsing import parse_spec
lazy from knownby.status import STATUS_PAGE, publish_status, write_status_page

type File = str | PathLike[str]


class Project:
    """A spec, its tables and its store.

    Each method reads the spec and the tables again, and commits atomically. Its `as_of` limits it
    to what was known by then: a date, a datetime or text, in the spec's zone unless it has one.

    Args:
        spec: The path of a TOML file, or a dict with the same tables.
        store: The store's directory. The default is `.knownby` beside the spec.
        rows: A Polars, pandas or Arrow-compatible frame in place of `[rows] path`.
        sources: Frames in place of the sources' paths, by source name.
        cluster: "local", or the address of a Dask scheduler.
        estimator: An unfitted scikit-learn estimator or `Pipeline`, as `[model] estimator`.
    """

    @redact_errors()
    def __init__(
        self,
        spec: File | Mapping[str, Any] = "knownby.toml",
        store: File | None = None,
        rows: Frame | None = None,
        sources: Mapping[str, Frame] | None = None,
        cluster: str | None = None,
        estimator: object = None,
    ) -> None:
        origin = spec if isinstance(spec, Mapping) else Path(spec).absolute()
        if not isinstance(origin, Path):
            with redact_urls():
                parse_spec(origin)
        directory = origin.parent if isinstance(origin, Path) else Path.cwd()
        self.store = _to_path(store) or directory / ".knownby"
        self._runner = CommandRunner(
            origin, directory, self.store, bool(store), rows, sources or {}, cluster, estimator
        )

    @redact_errors()
    def init(
        self,
        file: File,
        *,
        time: str | Sequence[str],
        target: str,
        known_at: str | None = None,
        delay: str | None = None,
        horizon: int | None = None,
        **options: str | Sequence[str] | None,
    ) -> Result:
        """Write a spec for the table in `file`, whose labels arrive at `known_at` or after `delay`.

        With `horizon`, it is a forecast of that many periods for each `entity`, and needs neither.
        The options are `id`, `entity`, `timezone`, `time_format`, `missing`, `positive`, `task` and
        `metric`, and for a forecast `absent` and `frequency`.
        """
        if not (path := self._runner.spec_path):
            raise BadInput("init writes a spec file, and this project's spec is a dict.")
        label: dict[str, object] = {"column": target, "known_at": known_at, "delay": delay}
        label |= {key: options.pop(key, None) for key in ("positive", "task")}
        metric = options.pop("metric", None)
        forecast = {"horizon": horizon, "frequency": options.pop("frequency", None)}
        rows = {"time": time, **options}
        tables: dict[str, Any] = {"rows": rows, "target": label, "forecast": forecast}
        value = write_spec(path, Path(file), tables, metric)
        return Result(value, views.build_init_document)

    def audit(self, *, as_of: Timestamp = None) -> Result:
        """Check ids, duplicates, placeholders, chronology, label arrival and leaks."""
        return self._runner.run_to_result(audit_rows, views.build_audit_document, as_of, "audit")

    def features(
        self, out: File | None = None, *, labels: bool = False, as_of: Timestamp = None
    ) -> Result:
        """Build the table that models see, as the result's `table` and in the file `out`."""
        self._runner.validate_output(path := _to_path(out), TABLE_SUFFIXES)

        def build(context: CommandContext) -> Result:
            value = build_feature_table(context, path, labels=labels)
            notices = Notices(overrides=context.resolved.overrides)
            return Result(value, views.build_features_document, notices)

        return self._runner.run(build, as_of)

    def run(self, *, resplit: bool = False, as_of: Timestamp = None) -> Result:
        """Score baselines and candidates on forward folds. `resplit` starts a new round."""
        command = partial(run_folds, resplit=resplit)
        runner = replace(self._runner, uses_stored_estimator=False)
        return runner.run_to_result(command, views.build_run_document, as_of, "run")

    def try_(self, *changes: str | Mapping[str, Any], as_of: Timestamp = None) -> Result:
        """Test a change, `"KEY=VALUE"` or `{KEY: VALUE}`, against the best so far."""
        for change in changes:
            refuse_password(str(change), "The change")
        command = partial(try_changes, given=changes)
        return self._runner.run_to_result(command, views.build_try_document, as_of, "log")

    def log(self, out: File | None = None) -> Result:
        """Return the experiment log. `out` also writes it as a table, or as an .html page."""
        if path := _to_path(out):
            self._runner.validate_output(path, (*TABLE_SUFFIXES, ".html"))
        result = Result(self._runner.read_store(read_log), views.build_log_document)
        if path and path.suffix.lower() == ".html":
            write_atomic(path, render_page(result.document, {}).encode())
        elif path:
            write_table(pl.DataFrame(result["experiments"], infer_schema_length=None), path)
        return result

    def explain(self, *, seeds: int = 3, as_of: Timestamp = None) -> Result:
        """Measure feature importance, effects, calibration and the variation over `seeds` fits."""
        command = partial(explain_model, seed_count=seeds)
        return self._runner.run_to_result(command, views.build_explain_document, as_of, "explain")

    def repeat(self, *, seeds: int = 5, as_of: Timestamp = None) -> Result:
        """Train twice and compare the predictions, then once with each of `seeds` seeds."""
        command = partial(repeat_training, seed_count=seeds)
        return self._runner.run_to_result(command, views.build_repeat_document, as_of)

    def freeze(self, *, as_of: Timestamp = None) -> Result:
        """Record the plan that `final` will test."""
        return self._runner.run_to_result(freeze_plan, views.build_freeze_document, as_of)

    def final(self, *, reopen: str | None = None, as_of: Timestamp = None) -> Result:
        """Open the test once and register the model. A second look needs `reopen`, a reason."""
        refuse_password(str(reopen), "--reopen")
        # The plan is committed before the test opens. Both steps use one reading of the tables.
        with share_resources() as shared:
            self._runner.run(partial(freeze_if_needed, reopen=bool(reopen)), as_of, shared)
            command, view = partial(open_test, reopen=reopen), views.build_final_document
            return self._runner.run_to_result(command, view, as_of, "final", shared)

    def score(
        self,
        file: File | Frame | None = None,
        *,
        out: File | None = None,
        catch_up: bool = False,
        as_of: Timestamp = None,
    ) -> Result:
        """Score the rows of `file`, or else those that are due, and also write them to `out`.

        `catch_up` includes a panel's missed cutoffs.
        """
        given, path = self._resolve_files(file, out)
        command = partial(score_rows, file=given, out=path, catch_up=catch_up)
        return self._runner.run_to_result(command, views.build_score_document, as_of, "night")

    def predict(
        self,
        file: File | Frame,
        *,
        out: File | None = None,
        model: str | None = None,
        contributions: bool = False,
        as_of: Timestamp = None,
    ) -> Result:
        """Check and predict the rows of `file`, with no effect on the store or the queue.

        The predictions are the result's `table`, and are also written to `out`. `model` defaults
        to the champion, or else the newest. `contributions` adds a column for each feature.
        """
        given, path = self._resolve_files(file, out)
        command = partial(
            predict_file, file=given, out=path, name=model, contributions=contributions
        )
        return self._runner.run_to_result(command, views.build_predict_document, as_of)

    def load_model(self, name: str | None = None, *, as_of: Timestamp = None) -> RegisteredModel:
        """Load the model `name`, or else the champion, or else the newest, with its history."""
        return RegisteredModel(self._runner, name, as_of)

    def nightly(self, *, out: File | None = None, as_of: Timestamp = None) -> Result:
        """Score and deliver what is due, also to `out`, monitor, and retrain or promote.

        A step that fails does not stop the others. It gives a finding, and `ok` is then false.
        """
        self._runner.validate_output(path := _to_path(out), TABLE_SUFFIXES)
        return run_nightly(self._runner, path, as_of)

    def retrain(self, *, force: bool = False, as_of: Timestamp = None) -> Result:
        """Fit a challenger, with `force` or if `[retrain]` says that one is due."""
        command = partial(retrain_model, force=force)
        return self._runner.run_to_result(command, views.build_retrain_document, as_of)

    def stage(
        self, model: str | None = None, *, canary: float | None = None, as_of: Timestamp = None
    ) -> Result:
        """Run `model`, by default the newest, in shadow, serving a `canary` fraction of rows."""
        command = partial(stage_model, name=model, canary=canary)
        return self._runner.run_to_result(command, views.build_stage_document, as_of)

    def promote(
        self,
        model: str | None = None,
        *,
        override: str | None = None,
        refit: bool = False,
        as_of: Timestamp = None,
    ) -> Result:
        """Promote `model` if it passes the gate, or for the reason `override`.

        `refit` serves the same plan, fitted on all mature labels.
        """
        refuse_password(str(override), "--override")
        command = partial(promote_model, name=model, override=override, refit=refit)
        return self._runner.run_to_result(command, views.build_promote_document, as_of)

    def rollback(self, model: str | None = None, *, as_of: Timestamp = None) -> Result:
        """Restore the previous champion, or the earlier one that `model` names."""
        command = partial(rollback_model, name=model)
        return self._runner.run_to_result(command, views.build_rollback_document, as_of)

    def models(self, *, as_of: Timestamp = None) -> Result:
        """List the registered models, and which was live when."""
        time = None if as_of is None else self._runner.run(lambda context: context.as_of, as_of)
        return Result(
            self._runner.read_store(partial(list_models, as_of=time)), views.build_models_document
        )

    def verify(self, model: str | None = None, *, as_of: Timestamp = None) -> Result:
        """Reload and rebuild `model`, by default the champion, against its fingerprints."""
        command = partial(verify_model, name=model)
        return self._runner.run_to_result(command, views.build_verify_document, as_of)

    def export(self, out: File, model: str | None = None) -> Result:
        """Write `model`, by default the champion, in MLflow's format to the new directory `out`."""
        self._runner.validate_output(_to_path(out), None)
        command = partial(export_model, name=model, out=Path(out))
        return self._runner.run_to_result(command, views.build_export_document, None)

    def monitor(self, *, as_of: Timestamp = None) -> Result:
        """Check the live system, and score the served predictions whose labels are mature."""

        def monitor_and_publish(context: CommandContext) -> MonitorResult:
            result = monitor_service(context)
            publish_status(context, result, list_job_failures(context.store))
            return result

        return self._runner.run_to_result(
            monitor_and_publish, views.build_monitor_document, as_of, "monitor"
        )

    def prune(self, keep: str | timedelta, *, as_of: Timestamp = None) -> Result:
        """Delete the stored files older than `keep`, such as "90d", that nothing live needs."""
        command = partial(prune_store, keep=keep)
        return self._runner.run_to_result(command, views.build_prune_document, as_of)

    def drill(self, *, as_of: Timestamp = None) -> Result:
        """Inject known faults into the model's inputs, and report their cost and detection."""
        return self._runner.run_to_result(run_drill, views.build_drill_document, as_of, "drill")

    def replay(
        self,
        start: float | str | date = 0.5,
        policy: str | Sequence[str] = (),
        *,
        label_delay: str | Sequence[str] = (),
        gate: bool = False,
        window: str | None = None,
        as_of: Timestamp = None,
        policies: Sequence[str] = (),
    ) -> Result:
        """Simulate service from `start`, a fraction of the rows or a date.

        It runs each `policy`, such as "every:7d", under each `label_delay`, such as "28d". Refits
        use the last `window` of labels, and with `gate` they must pass it.
        """
        names, delays = [*_to_list(policy), *_to_list(policies)], _to_list(label_delay)
        command = partial(
            replay_history, start=start, names=names, delays=delays, gate=gate, window=window
        )
        return self._runner.run_to_result(command, views.build_replay_document, as_of, "replay")

    def report(self, *, dossier: bool = False, as_of: Timestamp = None) -> Result:
        """Write the project's page and checklist. `dossier` also writes the six documents."""

        def write_documents(context: CommandContext) -> ReportResult:
            report, store, names = build_report(context), context.store, []
            for name, view in views.DOSSIER.items() if dossier else ():
                document = Result(report, view, get_notices(context)).document
                store.publish_file(f"dossier/{name}.md", render_markdown(document).encode())
                page = render_page(document, {"Status": f"../{STATUS_PAGE}"})
                names.append(store.publish_file(f"dossier/{name}.html", page.encode()))
            record_batch_statistics(context)
            write_status_page(store, "reports/report.html", *names)
            return replace(report, documents=[self.store / name for name in names])

        return self._runner.run_to_result(
            write_documents, views.build_report_document, as_of, "report"
        )

    def _resolve_files(
        self, file: File | Frame | None, out: File | None
    ) -> tuple[Path | Frame | None, Path | None]:
        """Return `file` as a path or frame, and `out` after checking that it is no input."""
        given = Path(file) if isinstance(file, str | PathLike) else file
        inputs = [given.absolute()] if isinstance(given, Path) else []
        self._runner.validate_output(path := _to_path(out), TABLE_SUFFIXES, *inputs)
        return given, path


@redact_errors()
def check(reference: File | Frame, current: File | Frame, **options: Any) -> Result:
    """Find skew and drift between two tables. The options are `time`, `window` and `on`."""
    return Result(check_tables(reference, current, **options), views.build_check_document)


@redact_errors()
def compare(frame: File | Frame, **options: Any) -> Result:
    """Run the promotion gate on predictions made anywhere.

    It takes the columns `time`, `label`, `champion` and `challenger`, a `metric`, and optionally
    `sequential`, `positive`, `capacity`, `horizon` and `alpha`.
    """
    return Result(compare_predictions(frame, **options), views.build_compare_document)


def _to_path(file: File | None) -> Path | None:
    return None if file is None else Path(file).absolute()


def _to_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
