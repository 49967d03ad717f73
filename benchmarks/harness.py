"""Shared benchmark code: process measurement, peer environments and the result types.

A benchmark is a module of this package with a function `run_benchmark(directory)`, which writes
its input to that temporary directory and yields a `Comparison` for each workload and peer:

    def run_duckdb(path):
        import duckdb
        return duckdb.read_parquet(path).count("*").fetchall()[0][0]

    def run_benchmark(directory):
        duckdb = Peer("duckdb")
        a = measure_function(run_knownby, directory / "in.pq")
        b = measure_function(run_duckdb, directory / "in.pq", peer=duckdb)
        yield Comparison("Count", duckdb.get_label(), a, b, target=3, agree=a.result == b.result)
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

PEERS_DIRECTORY = Path(__file__).parent / ".peers"
NO_TELEMETRY = frozendict(
    DO_NOT_TRACK="1",
    EVIDENTLY_DISABLE_TELEMETRY="1",
    FEAST_USAGE="False",
    MLFLOW_DISABLE_TELEMETRY="true",
    NML_DISABLE_USAGE_LOGGING="1",
)

_OFFLINE_PREFIX = (
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
_MEASURE_COMMAND_SCRIPT = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
memory = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, memory, done.stdout]))
sys.exit(done.returncode)
"""
_MEASURE_FUNCTION_SCRIPT = """from __future__ import annotations
{source}
if __name__ == "__main__":
    import json, os, sys, time
    def time_call():
        start, cpu = time.perf_counter(), sum(os.times()[:4])
        result = {name}(*json.loads(sys.argv[1]))
        return time.perf_counter() - start, sum(os.times()[:4]) - cpu, result
    print("\\n" + json.dumps(min((time_call() for _ in range({repeat})), key=lambda run: run[0])))
"""


@dataclass(frozen=True)
class Measurement:
    """Wall-clock time, CPU time, peak memory and the workload's result."""

    seconds: float
    cpu_seconds: float
    memory_bytes: int
    result: Any = None


@dataclass(frozen=True)
class Comparison:
    """One workload and peer. `target` is the minimum ratio; `agree` is None without a result."""

    workload: str
    peer: str
    ours: Measurement
    theirs: Measurement | None
    target: float | None = None
    agree: bool | None = None
    max_memory_bytes: float = float("inf")

    @property
    def ratio(self) -> float:
        return self.theirs.seconds / self.ours.seconds if self.theirs else 0

    @property
    def meets_target(self) -> bool:
        within_limits = (
            self.ratio >= (self.target or 0) and self.ours.memory_bytes <= self.max_memory_bytes
        )
        return within_limits and self.agree is not False


@dataclass(frozen=True)
class Peer:
    """The latest release of a package, in a separate environment that is created on first use.

    `name` may carry extras and a minimum version, which stops pip from resolving an old release.
    `extra_packages` are installed too. `python` selects an older version from conda-forge.
    `checkout` is installed instead of a release. To upgrade, delete its directory in `.peers`.
    A peer whose telemetry has no switch `is_offline`: its network namespace has only loopback.
    """

    name: str
    extra_packages: tuple[str, ...] = ()
    python: str | None = None
    checkout: Path | None = None
    is_offline: bool = field(default=False, repr=False)

    @property
    def package(self) -> str:
        return self.name.replace("[", ">").partition(">")[0]

    def install(self) -> Path:
        """Create the environment unless it is up to date, and return its `bin` directory."""
        environment = PEERS_DIRECTORY / self.package
        marker = environment / "ready"
        if not marker.exists() or marker.read_text() != repr(self):
            shutil.rmtree(environment, ignore_errors=True)
            conda = ["micromamba", "create", "-qy", "-c", "conda-forge", f"python={self.python}"]
            _run_command(
                *([*conda, "pip", "-p"] if self.python else [sys.executable, "-m", "venv"]),
                environment,
            )
            requirements = ("--editable", self.checkout) if self.checkout else (self.name,)
            _run_command(
                environment / "bin/python",
                "-m",
                "pip",
                "install",
                "-q",
                *requirements,
                *self.extra_packages,
            )
            marker.write_text(repr(self))
        return environment / "bin"

    def get_label(self) -> str:
        """Return the package name and its installed version."""
        script = f"import importlib.metadata as m; print(m.version({self.package!r}))"
        return f"{self.package} {_run_command(self.install() / 'python', '-c', script).strip()}"


def add_measurements(*steps: Measurement) -> Measurement:
    """Return the total times and the peak memory of consecutive `steps`, with the last result."""
    times = sum(step.seconds for step in steps), sum(step.cpu_seconds for step in steps)
    return Measurement(*times, max(step.memory_bytes for step in steps), steps[-1].result)


def measure_command(*command: str | Path, cwd: Path | None = None) -> Measurement:
    """Measure `command` from start to exit, including imports. The result is its stdout."""
    return Measurement(
        *json.loads(_run_command(sys.executable, "-c", _MEASURE_COMMAND_SCRIPT, *command, cwd=cwd))
    )


def measure_function(
    function: Callable[..., Any], *args: Any, peer: Peer | None = None, repeat: int = 1
) -> Measurement:
    """Measure `function(*args)` in a new process, in the environment of `peer` or in this one.

    Only the function's source is sent, so it must contain its imports. Arguments and result are
    serialized as JSON. The fastest of `repeat` calls is reported, so `repeat > 1` excludes imports.
    """
    script = _MEASURE_FUNCTION_SCRIPT.format(
        source=inspect.getsource(function), name=function.__name__, repeat=repeat
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "work.py")
        path.write_text(script)
        python = peer.install() / "python" if peer else sys.executable
        prefix = _OFFLINE_PREFIX if peer and peer.is_offline else ()
        measurement = measure_command(
            *prefix, python, path, json.dumps(args, default=str), cwd=path.parent
        )
    seconds, cpu, result = json.loads(measurement.result.splitlines()[-1])
    return replace(measurement, seconds=seconds, cpu_seconds=cpu, result=result)


def _run_command(*command: str | Path, cwd: Path | None = None) -> str:
    env = {**os.environ, **NO_TELEMETRY}
    process = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"Exit status {process.returncode}:\n{process.stderr[-4000:]}")
    return process.stdout
