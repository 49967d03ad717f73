"""Run the full workflow on simulated data, and leave the project on disk for the user."""

from functools import partial
from pathlib import Path

from knownby.atomic import write_atomic
from knownby.demo import demand, depot, fleet
from knownby.errors import BadInput, suggest_name
from knownby.execution.progress import track
from knownby.io.writers import write_table
from knownby.project import Project
from knownby.report import views
from knownby.result import Result
from knownby.results.simulation import DemoResult, DemoStep

_SIMULATORS = frozendict(fleet=fleet, depot=depot, demand=demand)


def run_demo(name: str, output_directory: Path | None = None) -> Result:
    """Run the demo `name` in `output_directory`, by default `knownby-demo-NAME`."""
    if name not in _SIMULATORS:
        raise BadInput(f"There is no demo '{name}'.", suggest_name(name, _SIMULATORS))
    simulator, directory = _SIMULATORS[name], Path(output_directory or f"knownby-demo-{name}")
    spec = directory / "knownby.toml"
    has_demo_spec = spec.exists() and spec.read_bytes() == simulator.SPEC.encode()
    if directory.exists() and any(directory.iterdir()) and not has_demo_spec:
        cause = f"The directory {directory} contains other files or an edited spec."
        raise BadInput(cause, "Choose another --folder.")
    write_atomic(spec, simulator.SPEC.encode())
    for table_name, table in simulator.simulate_tables().items():
        write_table(table, directory / f"{table_name}.csv")

    project, train_time, score_time = Project(spec), simulator.TRAIN_AS_OF, simulator.SCORE_AS_OF
    commands = {
        "audit": lambda: project.audit(as_of=train_time),
        "run": lambda: project.run(as_of=train_time),
        "final": lambda: project.final(as_of=train_time),
        "promote": lambda: project.promote(as_of=train_time),
    }
    if simulator is demand:
        for time in demand.NIGHTLY_AS_OF:
            commands[f"nightly {time}"] = partial(project.nightly, as_of=time)
    else:
        commands["score"] = lambda: project.score(as_of=score_time, catch_up=True)
        commands["monitor"] = lambda: project.monitor(as_of=score_time)
    results = {key: commands[key]() for key in track(commands, "Running the demo", len(commands))}
    final, last = results["final"], [*results.values()][-1]
    demo_result = DemoResult(
        headline=final.document.headline,
        story=simulator.DESCRIPTION,
        steps=[DemoStep(command, result.document.headline) for command, result in results.items()],
        verdict=final.verdict,
        metric=final.metric,
        score=final.score,
        baselines=final.baselines,
        report=Path(final.report),
        directory=directory,
        spec=spec,
        queue=Path(results["score"].report if "score" in results else last.status_page),
        batch_time=score_time,
    )
    return Result(demo_result, views.build_demo_document)
