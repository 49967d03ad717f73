from postgres import PASSWORD, postgres, postgres_server  # noqa: F401
from simulated import (
    JOBS,
    get_day,
    launch_model,
    make_jobs,
    merge_spec,
    read_files,
    read_predictions,
)

from knownby import Project


def test_queue_is_written_to_postgres_idempotently(postgres, tmp_path):  # noqa: F811
    columns = (
        "job text, at timestamp, size float, crew text, noise float, closed timestamp, late text"
    )
    postgres.run(f"CREATE TABLE jobs ({columns})")
    with postgres.connect() as connection, connection.cursor().copy("COPY jobs FROM STDIN") as copy:
        for row in make_jobs().rows():
            copy.write_row(row)
    rows = {"url": postgres.url, "query": "SELECT * FROM jobs ORDER BY job"}
    tables = {"queue": {"url": postgres.url, "table": "visits"}, "policy": {"capacity": 2}}
    project = launch_model(
        Project(merge_spec(JOBS, rows=rows, **tables), store=tmp_path), as_of=get_day(90)
    )
    batches = [project.score(as_of=get_day(n)) for n in (92, 92, 94)]
    queued = {job for batch in batches for job in read_predictions(batch).filter("queued")["job"]}
    assert [job for (job,) in postgres.run("SELECT job FROM visits ORDER BY job")] == sorted(queued)
    assert len(queued) >= 8
    project.report(dossier=True)
    assert not any(PASSWORD.encode() in content for content in read_files(tmp_path).values())
