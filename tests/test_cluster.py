"""A real scheduler and two workers, as processes on loopback."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client
from simulated import (
    FLEET,
    make_fleet,
    run_cli,
    write_project,
)

from knownby import Project
from knownby.errors import BadInput, Refused
from knownby.versions import get_versions

DASK = [sys.executable, "-m", "dask"]
NO_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    address = find_free_address()
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = [*DASK, "scheduler", "--host", address, *local]
    worker = [*DASK, "worker", address, "--host", "127.0.0.1", "--nthreads=1", "--no-nanny", *local]
    processes = [
        subprocess.Popen(command, cwd=tmp_path, **NO_OUTPUT)
        for command in (scheduler, worker, worker)
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            yield address, client, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_results_even_when_a_worker_dies(cluster, tmp_path, monkeypatch):
    address, client, worker = cluster
    model, fleet = {"candidates": ["linear", "boosting", "blend"], "trials": 1}, make_fleet()
    spec = write_project(tmp_path, FLEET, **fleet, model=model)
    fleet["sources"]["alarms"].write_parquet(tmp_path / "alarms.parquet")
    spec.write_text(spec.read_text().replace("alarms.csv", "alarms.parquet"))
    monkeypatch.setattr("knownby.data.event_loading.MAX_MEMORY_CELLS", 4000)
    local, remote = (
        Project(spec, tmp_path / "local"),
        Project(spec, tmp_path / "remote", cluster=address),
    )

    def count_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    # Only the workers may read the events.
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr("knownby.execution.scratch.ScratchDirectory.write_partitions", None)
        running = pool.submit(remote.final)
        while count_tasks() < 12 and not running.done():
            time.sleep(0.01)
        worker.kill()
        count_at_kill, final = count_tasks(), running.result()
    assert count_tasks() > count_at_kill >= 12
    assert final.table.equals(local.final().table)
    assert remote.replay(0.5, "every:56d").policies == local.replay(0.5, "every:56d").policies

    alarms = fleet["sources"]["alarms"]
    alarms.with_columns(alarms["at"].clone().scatter(9, None)).write_parquet(
        tmp_path / "alarms.parquet"
    )
    with pytest.raises(BadInput, match="has no time in 1 rows") as raised:
        remote.features()
    assert raised.value.fix

    monkeypatch.setitem(get_versions(), "polars", "0.1")
    with pytest.raises(
        Refused, match=r"worker tcp://\S+ has polars \d\S+, and this process has 0.1"
    ):
        remote.features()


def test_a_local_cluster_builds_the_same_features_in_a_script_without_a_main_guard(tmp_path):
    spec = write_project(tmp_path, FLEET, **make_fleet())
    Project(spec).features(tmp_path / "local.csv")
    (tmp_path / "script.py").write_text(
        "import knownby\nprint('once')\nknownby.Project(cluster='local').features('cluster.csv')"
    )
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "once\n", "")
    assert (tmp_path / "local.csv").read_text() == (tmp_path / "cluster.csv").read_text()


def test_a_scheduler_that_cannot_be_reached_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr("knownby.execution.dask.CONNECT_TIMEOUT_SECONDS", 1)
    result = run_cli(
        "run",
        "--spec",
        write_project(tmp_path, FLEET, **make_fleet()),
        "--cluster",
        find_free_address(),
    )
    assert result.exit_code == 2
    assert "Cannot connect to a Dask scheduler at tcp://127.0.0.1" in result.stderr
