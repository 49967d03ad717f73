"""`final`, `promote` and `score` on a fleet with 200 million events, with and without Dask.

A scheduler on loopback has workers of one thread, which Dask restarts above 2 GB. Memory is that of
the calling process, or with `--cluster local` of the largest one. Results agree if the test's and
the night's predictions equal those of one machine.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from distributed import Client

from benchmarks.harness import Comparison, add_measurements, measure_command
from benchmarks.scale import BATCH_TIME, KNOWNBY, LAUNCH, write_project

ENTITIES = 400_000


@contextmanager
def start_cluster(worker_count):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    scheduler = ["scheduler", "--host", address]
    worker = ["worker", address, "--host=127.0.0.1", "--nthreads=1", "--memory-limit=2GB"]
    processes = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "dask",
                *command,
                "--no-dashboard",
                "--dashboard-address=127.0.0.1:0",
            ],
            env=os.environ | {"POLARS_MAX_THREADS": "1"},
            stderr=subprocess.DEVNULL,
        )
        for command in (scheduler, *[worker] * worker_count)
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(worker_count, timeout=60)
        yield address
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def measure_lifecycle(directory, store, *options):
    def measure_step(command, as_of, *options):
        arguments = command, "--store", store, "--as-of", as_of, "--json", *options
        return measure_command(KNOWNBY, *arguments, cwd=directory)

    final, promote = measure_step("final", LAUNCH, *options), measure_step("promote", LAUNCH)
    score = measure_step("score", BATCH_TIME, *options)
    files = (json.loads(step.result)["predictions"] for step in (final, score))
    predictions = [Path(directory, name).read_bytes() for name in files]
    return replace(add_measurements(final, promote, score), result=predictions)


def run_benchmark(directory):
    write_project(directory, "fleet", ENTITIES)
    alone = measure_lifecycle(directory, "alone")
    yield Comparison("One machine", "", alone, None, max_memory_bytes=4e9)
    remote = []
    for count in (2, 1):
        with start_cluster(count) as address:
            remote.append(measure_lifecycle(directory, f"workers-{count}", "--cluster", address))
    agree = all(measurement.result == alone.result for measurement in remote)
    yield Comparison("Two workers", "One worker", *remote, 1.6, agree, 1e9)
    local = measure_lifecycle(directory, "local", "--cluster", "local")
    yield Comparison(
        "`--cluster local`", "No cluster", local, alone, 1 / 1.5, local.result == alone.result
    )
