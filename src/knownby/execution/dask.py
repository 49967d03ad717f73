"""An executor that runs tasks on a Dask cluster."""

import logging
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any
lazy import subprocess
lazy from concurrent.futures import CancelledError

lazy import distributed
lazy from threadpoolctl import threadpool_limits

from knownby.errors import BadInput, Refused
from knownby.execution.allocator import enable_array_reuse
from knownby.execution.executor import CORES, THREADS, Executor, ThreadExecutor, call_serially
from knownby.execution.progress import track
from knownby.passwords import refuse_password
from knownby.versions import get_versions

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 120
_LOOPBACK = "127.0.0.1"


@contextmanager
def open_executor(address: str | None) -> Iterator[Executor]:
    """Yield an executor for a scheduler `address`, for "local" processes, or THREADS for None."""
    if address is None:
        yield THREADS
        return
    refuse_password(address, "--cluster", is_address=True)
    if not find_spec("distributed"):
        raise BadInput("--cluster needs Dask.", "Install knownby with the extra dask.")
    with _start_local_cluster() if address == "local" else _connect_client(address) as client:
        yield DaskExecutor(client)


class DaskExecutor:
    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        self._checked_workers: set[str] = set()

    def __reduce__(self) -> tuple[object, ...]:
        return ThreadExecutor, ()  # Inside a task, further work stays on that worker.

    def select_for_paths(self, paths: Sequence[Path]) -> Executor:
        self._wait_for_worker()
        found = (self._run_on_workers(os.path.exists, str(path)).values() for path in paths)
        return THREADS if any(False in results for results in found) else self

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T], title: str = "") -> list[R]:
        if not items:
            return []
        self._check_versions()
        # Arguments stay in the scheduler's graph, so that a lost worker's tasks can be retried.
        shared = self._client.submit(lambda value: value, function, pure=False)
        with warnings.catch_warnings():  # The sample of a fit exceeds Dask's threshold of 10 MB.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = [
                self._client.submit(_run_task, shared, _Opaque(i), pure=False) for i in items
            ]
        try:
            return list(track(map(self._wait_for_result, futures), title, len(items)))
        finally:
            self._check_versions()  # A worker may have joined meanwhile.

    def _check_versions(self) -> None:
        """Refuse a worker whose Python or libraries differ, since its results would too."""
        if not (new := sorted(self._client.nthreads().keys() - self._checked_workers)):
            return
        for name, expected in get_versions().items():
            call = (platform.python_version,) if name == "python" else (metadata.version, name)
            for worker, found in self._run_on_workers(*call, workers=new).items():
                actual = "none" if isinstance(found, ImportError) else found
                if name == "python" and isinstance(actual, str):  # A patch changes no result.
                    actual, expected = (".".join(v.split(".")[:2]) for v in (actual, expected))
                if isinstance(actual, str) and actual != expected:
                    raise Refused(
                        f"The Dask worker {worker} has {name} {actual}, and this process has"
                        f" {expected}.",
                        "Install the same versions on every worker.",
                    )
        self._checked_workers.update(new)

    def _run_on_workers(self, *call: object, workers: list[str] | None = None) -> dict[str, Any]:
        """Return each worker's result, or its exception, as for a worker that was just lost."""
        return dict(self._client.run(*call, workers=workers, on_error="return"))

    def _wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            message = f"The Dask cluster has no workers after {WORKER_TIMEOUT_SECONDS} seconds."
            raise Refused(message, "Start workers and retry.") from None

    def _wait_for_result(self, future: Any) -> Any:
        """Poll `future`, because Dask blocks indefinitely on a cluster without workers."""
        while True:
            try:
                return future.result(timeout=POLL_INTERVAL_SECONDS)
            except TimeoutError:
                self._wait_for_worker()
            except (CancelledError, distributed.KilledWorker) as error:
                raise Refused(f"A Dask task was cancelled or killed: {error}", "Retry.") from None


def _connect_client(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        fix = "Check the address, such as tcp://HOST:8786, or omit --cluster."
        raise BadInput(f"Cannot connect to a Dask scheduler at {address}: {error}.", fix) from None


@contextmanager
def _start_local_cluster() -> Iterator[distributed.Client]:
    """Yield a client of a scheduler in this process, with one worker process for each core.

    The workers are started as a program, because `multiprocessing` would run the caller's script
    again in each of them, unless it has a `__main__` guard.
    """
    with distributed.LocalCluster(
        n_workers=0, host=_LOOPBACK, dashboard_address=None, silence_logs=logging.CRITICAL
    ) as cluster:
        command = [sys.executable, "-P", "-m", "dask", "worker", cluster.scheduler_address]
        command += [f"--nworkers={CORES}", "--nthreads=1", f"--host={_LOOPBACK}", "--no-dashboard"]
        command += [
            f"--dashboard-address={_LOOPBACK}:0",
            f"--death-timeout={WORKER_TIMEOUT_SECONDS}",
        ]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        environment["POLARS_MAX_THREADS"] = "1"
        null = subprocess.DEVNULL
        with subprocess.Popen(
            command, env=environment, stdin=null, stdout=null, stderr=null
        ) as workers:
            try:
                with _connect_client(cluster.scheduler_address) as client:
                    _wait_for_local_workers(client, workers)
                    yield client
            finally:
                workers.terminate()


def _wait_for_local_workers(client: distributed.Client, workers: subprocess.Popen[bytes]) -> None:
    for _ in range(WORKER_TIMEOUT_SECONDS):
        with suppress(TimeoutError):
            client.wait_for_workers(CORES, timeout=1)
            return
        if workers.poll() is not None:
            break
    raise Refused(
        "The local Dask workers did not start.", "Check `dask worker`, or omit --cluster."
    )


class _Opaque[T]:
    """Prevent Dask from traversing an argument in search of tasks."""

    def __init__(self, value: T) -> None:
        self.value = value


def _run_task[T, R](function: Callable[[T], R], item: _Opaque[T]) -> R:
    threadpool_limits(1, "blas")  # The same summation order as in a local run.
    enable_array_reuse()
    return call_serially(function, item.value)
