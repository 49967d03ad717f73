import json
import os
import signal
import socket
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import polars as pl
import pytest
from simulated import JOBS, launch_model, make_jobs, read_predictions, run_process, write_project

from knownby import Project


@pytest.mark.filterwarnings("ignore:.*Any type hint is inferred")  # MLflow warns on import.
def test_mlflow_serves_an_exported_model_with_identical_predictions(tmp_path, monkeypatch):
    rows = make_jobs().with_columns(
        pl.col("crew").replace({"north": "001", "south": "1", "west": None}),
        size=(pl.col("size") * 10).cast(pl.Int64),
        noise=pl.when(pl.col("noise") < 1).then("noise"),
        grade=pl.int_range(pl.len()) % 2 + (pl.col("late") == "late"),
    )
    model = {"candidates": ["linear", "boosting", "blend"]}
    spec = write_project(tmp_path, JOBS, rows, model=model, columns={"grade": {"kind": "category"}})
    project = launch_model(Project(spec))
    run_process("export", "--spec", spec, "--out", tmp_path / "model")
    metadata = (tmp_path / "model/MLmodel").read_text()
    assert project.models().models[0]["answers_fingerprint"] in metadata
    assert str(project.final().score) in metadata
    assert not list(tmp_path.rglob("*.pkl"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    table = project.features().table.drop("job", "at").tail(100)
    body = json.dumps({"dataframe_split": {"columns": table.columns, "data": table.rows()}})
    requests = [
        Request(f"http://127.0.0.1:{port}/invocations", data.encode(), {"Content-Type": media_type})
        for data, media_type in ((body, "application/json"), (table.write_csv(), "text/csv"))
    ]
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "model",
        "-p",
        str(port),
        "--env-manager",
        "local",
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": path}
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as server:
        try:
            responses = [post_when_ready(request, server) for request in requests]
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    expected = read_predictions(project.final())["prediction"].tail(100).to_list()
    for predictions in responses:
        assert [row["prediction"] for row in predictions] == pytest.approx(expected, rel=1e-9)

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    loaded = import_module("mlflow.pyfunc").load_model(str(tmp_path / "model"))
    names = loaded.metadata.get_input_schema().input_names()
    assert {"crew", "grade", "size"} <= set(names)
    frame = table.select(names).cast({"size": pl.Int64, "grade": pl.Int64}).to_pandas()
    np.testing.assert_allclose(loaded.predict(frame)["prediction"], expected)


def post_when_ready(request, server):
    for _ in range(240):
        assert server.poll() is None
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", int(request.host.rpartition(":")[2]))):
                with build_opener(ProxyHandler({})).open(request) as response:
                    return json.load(response)["predictions"]
        time.sleep(0.5)
    raise TimeoutError
